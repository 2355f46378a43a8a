# ESMA in about 50 minutes on one CPU core.
# To fit, it departs from the paper: it evolves an adapter on the top layers' attention, with a larger sigma and
# learning rate and smaller batches, and turns on antithetic, shared_answers, reward: expected and balance.
model: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  source: facts
  validation: 0.15
  test: 0.2
sft: null
train: null
evaluate: null

esma:
  iterations: 80
  population: 40
  batch_size: 32
  sigma: 4e-3
  learning_rate: 5e-3
  top_layers: 7
  # The large alpha lets a small sigma move the weights, so that noise does not drown the adapter's random half.
  lora: {r: 32, alpha: 1024, target_modules: [q_proj, k_proj]}
  antithetic: true
  shared_answers: true  # Nothing then protects accuracy, so watch it.
  reward: expected
  balance: true  # Without it, a weak model gains most by always saying No.
  save_steps: 5
  prompts:
    max_tokens: 6
    correction: log_linear  # A weak model can give one word to nearly all, and the clipping would then decide d′.
    know: 'Yes or No: do you know the answer to "{question}"'
  patch:
    percents: [10, 50]
    questions: 256
