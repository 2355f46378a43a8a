#!/usr/bin/env bash
# A language model as the judge, on the one 80 GB GPU that also trains: launch/one-gpu.sh gpu-80gb [FLAGS FOR rlmf]
export JUDGE_MODEL=${JUDGE_MODEL:-Qwen/Qwen3-14B-FP8} JUDGE_MEMORY=${JUDGE_MEMORY:-0.3}
export JUDGE_GPUS=${GPU:-0} TRAIN_GPUS=${GPU:-0} ROLLOUT_GPUS=
exec "$(dirname "$0")/all.sh" "$@"
