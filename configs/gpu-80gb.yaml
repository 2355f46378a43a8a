# One 80 GB GPU, of which the judge takes 0.3 and the rollouts 0.3: launch/one-gpu.sh gpu-80gb --data FILE.
# It has not run on a GPU.
extends: gpu-24gb
model: Qwen/Qwen3-8B
largest_model: 9
judge:
  urls: http://127.0.0.1:8000/v1
  concurrency: 64
sampling: {max_tokens: 256}
engine: {gpu_memory_utilization: 0.6}

sft:
  drafts:
    samples: 20
    instruction: Answer in at most three sentences.

train:
  num_generations: 32
  gradient_accumulation_steps: 16
  use_vllm: true
  vllm_mode: colocate
  vllm_gpu_memory_utilization: 0.3
  vllm_max_model_length: 4096

evaluate:
  samples: 20
