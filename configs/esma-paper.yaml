# The settings of the ESMA paper, which are also the defaults. Not yet run on a GPU.
model: Qwen/Qwen2.5-3B-Instruct
data: triviaqa
judge:
  grading: match  # TriviaQA lists its aliases.
sft: null
train: null
evaluate: null

esma:
  iterations: 300
  population: 32
  batch_size: 256
  sigma: 1e-3
  learning_rate: 5e-4
