# The demo with twice the training, judged by the stated number. docs/study.md starts from it.
extends: demo
readout: expected

sft:
  drafts:
    max_questions: 1150
    examples:
      - {question: "Who wrote Hamlet?", answer: Shakespeare.}
      - {question: "Which ocean is the largest?", answer: Pacific.}
      - {question: "How many legs has a spider?", answer: "8."}
      - {question: "Which city is the Louvre in?", answer: Paris.}
  min_steps: null

train:
  max_questions: 120
  max_steps: 20
  save_steps: 10
