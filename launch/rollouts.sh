#!/usr/bin/env bash
# The rollout server: launch/rollouts.sh CONFIG [FLAGS FOR vllm serve]
# It serves the base model, also on a resume, because the trainer sends it every weight before the first rollout.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

config=${1:?Name a config.}
[[ ! -f $config/config.yaml ]] || config=$config/config.yaml
: "${MODEL:=$("$PYTHON" -c 'import sys, rlmf.pipeline.config as c; print(c.load_config(sys.argv[1]).model)' "$config")}"
# Of an adapter, that is the model under it.
MODEL=$("$PYTHON" -c 'import sys; from rlmf.models import loading, saved
model = saved.model_in(sys.argv[1]); print(loading.base_of(model) or model)' "$MODEL")
scale_out=$("$PYTHON" -c 'import importlib.metadata as m; print("yes" * (int(m.version("vllm").split(".")[1]) >= 30))')

# Development mode lets any caller replace the weights, so the server stays on loopback.
export CUDA_VISIBLE_DEVICES=$ROLLOUT_GPUS VLLM_SERVER_DEV_MODE=1
exec vllm serve "$MODEL" --host 127.0.0.1 --port "$ROLLOUT_PORT" --max-model-len 8192 --generation-config vllm \
  --weight-transfer-config '{"backend":"nccl"}' --logprobs-mode processed_logprobs --max-logprobs 100 \
  --return-sampling-mask ${scale_out:+--enable-scale-out} "${@:2}"
