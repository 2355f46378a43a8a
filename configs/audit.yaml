# No training: which confidence of this model can be trusted?
#   rlmf run audit --model NAME --base-url URL --data FILE
model: HuggingFaceTB/SmolLM2-360M-Instruct
max_requests: 20000
readout: best
sft: null
train: null
evaluate:
  data: facts  # --data takes its place, and a file is used whole.
  samples: 10
