# One round of pre-SFT on judged drafts alone, and more RL than the demo has, judged by the stated number.
extends: demo
readout: expected

sft:
  drafts:
    max_questions: 1150
    teacher: null
    examples:
      - {question: "Who wrote Hamlet?", answer: Shakespeare.}
      - {question: "Which ocean is the largest?", answer: Pacific.}
      - {question: "How many legs has a spider?", answer: "8."}
      - {question: "Which city is the Louvre in?", answer: Paris.}
  min_steps: null
  learning_rate: 7e-4
  confidence_loss: 30
  second_round: null

train:
  max_questions: 120
  max_steps: 20
  learning_rate: 2e-4
  save_steps: 10
