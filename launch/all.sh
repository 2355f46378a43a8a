#!/usr/bin/env bash
# The judge, the rollout server and every stage: launch/all.sh CONFIG [FLAGS FOR rlmf]. Run it again to resume.
# An empty ROLLOUT_GPUS leaves that server out, and CHECKPOINT_GPUS adds evaluation during training.
here=$(dirname "$0")
# shellcheck source=launch/common.sh
source "$here/common.sh"

config=${1:?Name a config.}
started=()

# Each part is a process group, so that stopping it stops what it started.
start() {
  set -m
  "$@" </dev/null &
  set +m
  started=("$!" ${started[@]+"${started[@]}"})
}

# The latest first: training must save before its servers go.
stop_all() {
  trap '' INT TERM HUP
  for pid in ${started[@]+"${started[@]}"}; do
    kill -TERM "$pid" 2>/dev/null || true
    wait "$pid" 2>/dev/null || true
    kill -KILL -- "-$pid" 2>/dev/null || true
  done
}
trap stop_all EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP

serve() {
  if is_healthy "$1"; then
    echo "Port $1 already has a server. Stop it, or set JUDGE_PORT and ROLLOUT_PORT." >&2
    exit 2
  fi
  start "${@:2}"
}

flags=(--judge "http://127.0.0.1:$JUDGE_PORT/v1" --judge-model "$JUDGE_MODEL")
judge_is_a_language_model || flags[1]=http://127.0.0.1:$JUDGE_PORT
[[ -z $ROLLOUT_GPUS ]] || flags+=(--set "train.vllm_server_base_url=http://127.0.0.1:$ROLLOUT_PORT")
[[ -z ${MODEL:-} ]] || flags+=(--model "$MODEL")

# Only the first process talks to the servers, so only its node has them.
if ((NODE_RANK == 0)); then
  serve "$JUDGE_PORT" "$here/judge.sh"
  judge=$!
  if [[ -n $ROLLOUT_GPUS ]]; then
    serve "$ROLLOUT_PORT" "$here/rollouts.sh" "$config"
    wait_for "$ROLLOUT_PORT" "$!"
  fi
  wait_for "$JUDGE_PORT" "$judge"
  [[ -z $CHECKPOINT_GPUS ]] || start "$here/checkpoints.sh" "$config" "${flags[@]}" "${@:2}"
fi
start "$here/train.sh" "$config" "${flags[@]}" "${@:2}"
wait "$!"
