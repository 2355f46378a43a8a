# One 24 GB GPU, which the NLI judge shares: rlmf run gpu-24gb --data FILE. It has not run on a GPU.
# By our estimate RL takes at most about 20 GB: 8 for the weights, 1 for the adapter and its optimizer, up to 7 for the
# rollouts or a batch, and the rest for the judge and CUDA. It uses additions to the paper's method: see docs/method.md.
model: Qwen/Qwen3-4B
largest_model: 4.5  # In bf16, so that the weights that are trained are those that are measured and served.
data: popqa
sampling: {temperature: 0.7, top_p: 0.8, top_k: 20, max_tokens: 128}
readout: best
engine: {gpu_memory_utilization: 0.8, max_model_len: 4096}

sft:
  drafts:
    samples: 10
    instruction: Answer in one or two short sentences.  # What the NLI judge can compare.
  num_train_epochs: 2
  min_steps: 100
  learning_rate: 1e-4
  confidence_loss: 10
  confidence_balance: true

train:
  lora: {r: 32, alpha: 32}
  num_generations: 16
  per_device_train_batch_size: 4
  gradient_accumulation_steps: 8
  max_steps: 500
  learning_rate: 1e-5
  self_judgment: expected
  credit: confidence
  confidence_loss: 2
  confidence_balance: true

evaluate:
  max_questions: 500
  samples: 10
  checkpoints: true
  error_rate: 0.1

rewrite: {}
