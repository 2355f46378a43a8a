# Every stage on a handful of questions, to check an installation. It is too short to learn faithful confidence.
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: facts
instruction: Answer with your confidence.
sampling:
  temperature: 0.7
  max_tokens: 24
readout: best

sft:
  drafts:
    max_questions: 16
    samples: 3
    answers_each: 4
    instruction: Answer briefly.
    examples:
      - {question: "Who wrote Hamlet?", answer: Shakespeare.}
      - {question: "Which city is the Louvre in?", answer: Paris.}
  lora: {r: 16, alpha: 32, dropout: 0}
  num_train_epochs: 2
  batch_size: 1
  learning_rate: 2e-3
  decimals: 1
  confidence_loss: 1

train:
  max_questions: 8
  lora: {r: 4, alpha: 8, dropout: 0}
  max_steps: 2
  num_generations: 4
  per_device_train_batch_size: 4
  gradient_accumulation_steps: 2
  learning_rate: 1e-4
  warmup_steps: 0
  credit: confidence
  confidence_loss: 1
  save_steps: 1

evaluate:
  max_questions: 12
  samples: 3
