# shellcheck shell=bash
# What the scripts beside this one share. Each setting can be given in the environment.
#
#   JUDGE_GPUS, ROLLOUT_GPUS,     Lists such as 2,3. An empty ROLLOUT_GPUS starts no rollout server, and a language
#   TRAIN_GPUS, CHECKPOINT_GPUS   model as the judge has a copy on each of its GPUs.
#   JUDGE_MODEL                   A language model or an NLI model.
#   JUDGE_MEMORY                  The share of its GPU that a language model as the judge takes, such as 0.3.
#   JUDGE_PORT, ROLLOUT_PORT      Both are on loopback.
#   MODEL                         Use it in place of --model, so that the rollout server has that model too.
#   NNODES, NODE_RANK,            For several machines. The servers run on node 0, and every node must see the run
#   MASTER_ADDR                   folder.
#   HEALTH_SECONDS                How long to wait for a server to start.
#   PYTHON                        The interpreter that has rlmf.
set -euo pipefail

: "${PYTHON:=python}"
: "${JUDGE_MODEL:=Qwen/Qwen3-32B-FP8}" "${JUDGE_GPUS=0}" "${JUDGE_PORT:=8000}"
: "${ROLLOUT_GPUS=1}" "${ROLLOUT_PORT:=8001}"
: "${TRAIN_GPUS=2,3,4,5}" "${CHECKPOINT_GPUS=}"
: "${NNODES:=1}" "${NODE_RANK:=${SLURM_NODEID:-0}}"
: "${HEALTH_SECONDS:=1800}"
export VLLM_NO_USAGE_STATS=1 HF_HUB_DISABLE_TELEMETRY=1

judge_is_a_language_model() { [[ $("$PYTHON" -m judge_server --model "$JUDGE_MODEL" --dry-run) == vllm* ]]; }

is_healthy() { curl --silent --fail --noproxy '*' --max-time 5 --output /dev/null "http://127.0.0.1:$1/health"; }

# wait_for PORT [PID]: until the server is healthy. Fails at once if its process ends.
wait_for() {
  local deadline=$((SECONDS + HEALTH_SECONDS))
  until is_healthy "$1"; do
    if [[ -n ${2:-} ]] && ! kill -0 "$2" 2>/dev/null; then
      echo "The server for port $1 stopped as it started. Its own message is above." >&2
      return 1
    elif ((SECONDS > deadline)); then
      echo "Nothing is healthy on port $1 after $HEALTH_SECONDS s. Start the server, or raise HEALTH_SECONDS." >&2
      return 1
    fi
    sleep 1
  done
}
