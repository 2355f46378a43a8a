# The demo with twice the training, judged by the stated number. docs/study.md starts from it.
extends: demo
readout: expected

sft:
  drafts: {max_questions: 1150}
  min_steps: null

train:
  max_questions: 120
  max_steps: 20
  save_steps: 10
