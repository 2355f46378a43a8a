#!/usr/bin/env bash
# Evaluate each checkpoint on validation as it comes, until training ends: launch/checkpoints.sh CONFIG [FLAGS FOR rlmf]
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

wait_for "$JUDGE_PORT"
export CUDA_VISIBLE_DEVICES=${CHECKPOINT_GPUS:?Set CHECKPOINT_GPUS to a GPU that is free.}
exec "$PYTHON" -m rlmf evaluate "$@" --watch
