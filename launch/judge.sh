#!/usr/bin/env bash
# The judge: launch/judge.sh [FLAGS FOR vllm serve]
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

export CUDA_VISIBLE_DEVICES=$JUDGE_GPUS
exec "$PYTHON" -m rlmf judge serve --model "$JUDGE_MODEL" --port "$JUDGE_PORT" \
  ${JUDGE_MEMORY:+--gpu-memory-utilization "$JUDGE_MEMORY"} "$@"
