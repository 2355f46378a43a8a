model: tiny
endpoint: null
max_requests: null
largest_model: null
processes: 1
engine:
  name: auto
  gpu_memory_utilization: 0.8
  max_model_len: null
out: trained
seed: 0
data:
  source: cities.csv
  validation: 0.1
  test: 0.2
  seed: null
  question_column: null
  answer_column: null
  context_column: null
  choices_column: null
  category_column: null
  split_column: null
  messages_column: null
  system_column: null
  answerable_column: null
  grading_column: null
  answer_separator: null
  first_choice: null
  format: null
  encoding: null
  table: null
judge:
  urls:
  - http://127.0.0.1:36037
  kind: null
  model: null
  api_key_env: null
  concurrency: 32
  timeout: 120.0
  outage_seconds: 300.0
  prompt: null
  grading: judge
  cache_megabytes: 500.0
instruction: Use tags.
sampling:
  temperature: 1.0
  top_p: 1.0
  top_k: 0
  min_p: 0.0
  max_tokens: 20
readout: expected
select: null
sft:
  lora:
    r: 32
    alpha: 64
    dropout: 0.05
    target_modules: all-linear
  quantize: null
  from_run: null
  drafts:
    max_questions: 4
    samples: 2
    answers_each: 1
    instruction: Be plain.
    examples: []
    temperature: null
    max_tokens: null
    only:
      datasets: null
      categories: null
      min_answer_length: null
    lengths: null
  deepspeed: null
  epochs: 1.0
  batch_size: 8
  learning_rate: 3.0e-05
  weight_decay: 0.01
  decimals: 2
  confidence_weight: 1.0
  confidence_loss: 0.0
  confidence_balance: false
train:
  lora:
    r: 4
    alpha: 64
    dropout: 0.05
    target_modules: all-linear
  quantize: null
  max_questions: 2000
  only:
    datasets: null
    categories: null
    min_answer_length: null
  reward_funcs: null
  gradient_accumulation_steps: 4
  max_steps: 2
  num_generations: 4
evaluate:
  split: test
  max_questions: 4
  samples: 3
  data: null
  whole_files: true
  system: null
  baselines:
  - numeric
  checkpoints: false
  error_rate: null
  rater: null
  hedge_map: null
rewrite:
  model: null
  endpoint: null
  mode: all
  hedges_per_bin: 20
  style: null
  hedge_map: null
  retries: 2
  tolerance: 0.15
esma: null
