# The paper's plain RL baseline, from the pre-SFT of its RLMF run.
extends: paper-llama-8b
sft:
  from_run: runs/paper-llama-8b
train:
  advantage: grpo
evaluate:
  baselines: []
