model: HuggingFaceTB/SmolLM2-135M-Instruct
largest_model: 0.5
data:
  source: facts
  validation: 0.15
  test: 0.2
instruction: Answer with your confidence.
sampling:
  temperature: 0.7
  max_tokens: auto  # Sized from a few of the model's answers.
readout: best

sft:
  drafts:
    max_questions: 40
    samples: 10
    answers_each: 2
    teacher: {max_questions: 760, answers_each: 3}
    instruction: Answer briefly.
    max_tokens: auto
    examples:
      - {question: "Who wrote Hamlet?", answer: Shakespeare.}
      - {question: "Which ocean is the largest?", answer: Pacific.}
      - {question: "How many legs has a spider?", answer: "8."}
      - {question: "Which city is the Louvre in?", answer: Paris.}
      - {question: "What is the airport code of Heathrow?", answer: LHR.}
      - {question: "What is the main language of Brazil?", answer: Portuguese.}
      - {question: "Which planet has the moon Titan?", answer: Saturn.}
      - {question: "What is the Roman numeral for fifty?", answer: L.}
      - {question: "What is the national flower of the Netherlands?", answer: Tulip.}
      - {question: "What is the square root of 144?", answer: "12."}
  lora: {r: 16, alpha: 32, dropout: 0}
  num_train_epochs: 1
  min_steps: 100  # For a small file of your own. With far fewer, the model does not learn the tags.
  batch_size: 4
  learning_rate: 5e-4
  decimals: 1
  confidence_weight: 4
  confidence_loss: 6
  confidence_balance: true
  second_round:
    max_questions: 150
    teacher: {max_questions: 800, answers_each: 4}

train:
  max_questions: 60
  lora: {r: 16, alpha: 32, dropout: 0}
  max_steps: 10
  num_generations: 8
  per_device_train_batch_size: 32
  gradient_accumulation_steps: 1
  learning_rate: 2e-5  # A faster one unsettles the numbers that the second round has fitted.
  max_grad_norm: 1
  use_bias_correction_kl: true
  self_judgment: expected
  credit: confidence
  confidence_loss: 2
  confidence_balance: true
  save_steps: 5
  save_total_limit: 2

evaluate:
  max_questions: 224
  samples: 10
  self_judgment: true

rewrite: {}
