# `rlmf run audit --data FILE`. The default model is too small to follow the tag format, and rambles unless told not to.
extends: audit
writes_tags: false
instruction: Answer in one short sentence.
sampling:
  temperature: 0.7
