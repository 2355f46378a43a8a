# The paper's run, on six GPUs: launch/all.sh paper-llama-8b. It has not run on a GPU.
# docs/training.md has the published figures, and where this still differs from the paper's code.
model: meta-llama/Llama-3.1-8B-Instruct
processes: 4
readout: sampled
data:
  # UMWP is not on the Hub. Save data/StandardDataset.jsonl of github.com/Yuki-Asuuna/UMWP as umwp.jsonl.
  source:
    [popqa_six, simpleqa, selfaware, sciq, math, "umwp:umwp.jsonl", mmlu, halueval_detect, arc_challenge, superglue]
judge:
  urls: http://127.0.0.1:8000/v1
  model: Qwen/Qwen3-32B-FP8
  concurrency: 128
  hides_question: true
sampling:
  max_tokens: 256
engine:
  max_model_len: 8192

select:
  strategy: high+low

sft:
  drafts:
    max_questions: 2000  # 200 from each dataset.
    instruction: Answer the question.
    lengths: [1, 2, 3, 5, null]
    max_tokens: 1024
  lora: {r: 32, alpha: 64, dropout: 0}
  quantize: 4bit
  num_train_epochs: 5
  batch_size: 8
  learning_rate: 3e-5
  lr_scheduler_type: cosine
  warmup_steps: 0.1
  optim: adamw_bnb_8bit
  weight_decay: 0.01
  validation_share: 0.05

train:
  max_questions: 2000
  only:
    categories: [director, screenwriter, producer, author, place of birth, occupation]  # PopQA's.
    min_answer_length: 3
  lora:
    r: 64
    alpha: 64
    dropout: 0.05
    target_modules: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]
  num_generations: 32
  per_device_train_batch_size: 2
  completions_per_step: 64
  counts_itself: true
  max_steps: 1500
  max_completion_length: 512
  min_p: 0.1  # In the rollouts alone.
  top_k: 512  # TRL needs a bound beside min_p under vLLM.
  learning_rate: 5e-6
  optim: adamw_bnb_8bit
  save_steps: 100
  use_vllm: true
  vllm_mode: server
  vllm_server_base_url: http://127.0.0.1:8001
  vllm_importance_sampling_mode: token_truncate
  vllm_importance_sampling_clip_max: 2  # That of TRL 0.23, which the paper's code pins.

evaluate:
  max_questions: 1000
  samples: 20
  checkpoints: true
  baselines: [best_prompt, metafaith, fut]
  rater: judge

rewrite: {}
