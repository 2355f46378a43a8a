#!/usr/bin/env bash
# Every stage, with training on each of TRAIN_GPUS: launch/train.sh CONFIG [FLAGS FOR rlmf]
# STAGE=sft or STAGE=train runs one alone. On several nodes, set NNODES, NODE_RANK and MASTER_ADDR.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

if ((NODE_RANK == 0)); then
  wait_for "$JUDGE_PORT"
  [[ -z $ROLLOUT_GPUS || ${STAGE:-} == sft || ${STAGE:-} == select ]] || wait_for "$ROLLOUT_PORT"
fi

commas=${TRAIN_GPUS//[^,]/}
nodes=(--standalone --local-addr 127.0.0.1)
if ((NNODES > 1)); then
  nodes=(--nnodes "$NNODES" --node-rank "$NODE_RANK" --master-addr "${MASTER_ADDR:?}" --master-port "${MASTER_PORT:-29500}")
  # The other nodes wait here while the first starts its servers.
  nodes+=(--rdzv-conf "timeout=$((2 * HEALTH_SECONDS))")
fi

# The time-out leaves room to save after SIGTERM.
export CUDA_VISIBLE_DEVICES=$TRAIN_GPUS
exec "$PYTHON" -m torch.distributed.run "${nodes[@]}" --nproc-per-node "${PROCESSES:-$((${#commas} + 1))}" \
  --shutdown-timeout 600 -m rlmf "${STAGE:-run}" "$@"
