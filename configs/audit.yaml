# No training: which confidence of this model can be trusted?
#   rlmf run audit --model NAME --base-url URL --data FILE
# With no --model, `rlmf run audit` takes audit-small.yaml, and with no --data either, audit-quick.yaml.
model: HuggingFaceTB/SmolLM2-135M-Instruct
max_requests: 20000
readout: best
sft: null
train: null
evaluate:
  data: facts  # --data takes its place, and a file is used whole.
  samples: 10
