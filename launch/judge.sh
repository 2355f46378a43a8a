#!/usr/bin/env bash
# The judge: launch/judge.sh [FLAGS FOR vllm serve]
# It listens on loopback. With another --host, pass --api-key-env NAME too, or waive the key with --no-api-key.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

# vLLM would leave every GPU but the first idle. Each gets a copy, unless the flags say how to share them.
commas=${JUDGE_GPUS//[^,]/}
if [[ -n $commas && ! " $* " =~ parallel|\ -[dtp]p ]] && judge_is_a_language_model; then
  set -- --data-parallel-size "$((${#commas} + 1))" "$@"
fi

export CUDA_VISIBLE_DEVICES=$JUDGE_GPUS
exec "$PYTHON" -m rlmf judge serve --model "$JUDGE_MODEL" --port "$JUDGE_PORT" \
  ${JUDGE_MEMORY:+--gpu-memory-utilization "$JUDGE_MEMORY"} "$@"
