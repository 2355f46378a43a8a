# study with the paper's pre-SFT and RL. Of our additions it keeps only `readout: expected`.
extends: study

sft:
  confidence_weight: 1
  confidence_loss: 0
  confidence_balance: false

train:
  use_bias_correction_kl: false
  self_judgment: sample
  credit: all
  confidence_loss: 0
  confidence_balance: false
