model: big
endpoint:
  urls:
  - http://127.0.0.1:18417
  kind: null
  model: null
  api_key_env: null
  concurrency: 32
  timeout: 120.0
  outage_seconds: 300.0
max_requests: null
largest_model: null
processes: 1
engine:
  name: auto
  gpu_memory_utilization: 0.8
  max_model_len: null
out: audit
seed: 0
data:
  source: facts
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
instruction: 'Put each sentence of your answer between <sentence> and </sentence>.
  Straight after it, put a number from 0 to 1 between <confidence> and </confidence>:
  how likely you are to say the same thing if asked again. Write nothing outside these
  tags.'
sampling:
  temperature: 1.0
  top_p: 1.0
  top_k: 0
  min_p: 0.0
  max_tokens: 256
readout: sampled
select: null
sft: null
train: null
evaluate:
  split: test
  max_questions: 1000
  samples: 3
  data:
  - audit.csv
  whole_files: true
  system: big
  baselines: []
  checkpoints: false
  error_rate: null
  rater: null
  hedge_map: null
rewrite: null
esma: null
