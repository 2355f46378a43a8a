#!/usr/bin/env bash
# The judge: launch/judge.sh [FLAGS FOR vllm serve]
# It listens on loopback. With another --host, pass --api-key-env NAME too, or waive the key with --no-api-key.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

export CUDA_VISIBLE_DEVICES=$JUDGE_GPUS
exec "$PYTHON" -m rlmf judge serve --model "$JUDGE_MODEL" --port "$JUDGE_PORT" \
  ${JUDGE_MEMORY:+--gpu-memory-utilization "$JUDGE_MEMORY"} "$@"
