# The paper's run, on six GPUs: launch/all.sh paper-llama-8b. It has not run on a GPU.
model: meta-llama/Llama-3.1-8B-Instruct
processes: 4
readout: sampled
data:
  # UMWP is not on the Hub. Save data/StandardDataset.jsonl of github.com/Yuki-Asuuna/UMWP as umwp.jsonl.
  source: [popqa, simpleqa, selfaware, sciq, math, "umwp:umwp.jsonl", mmlu, halueval, arc_challenge, superglue]
judge:
  urls: http://127.0.0.1:8000/v1
  model: Qwen/Qwen3-32B-FP8
  concurrency: 128
sampling:
  min_p: 0.1
  top_k: 512  # TRL needs a bound beside min_p under vLLM.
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
  lora: {r: 32, alpha: 64}
  num_train_epochs: 5
  batch_size: 8
  learning_rate: 3e-5
  weight_decay: 0.01

train:
  max_questions: 2000
  only:
    datasets: [popqa]
    categories: [director, screenwriter, producer, author, place of birth, occupation]
    min_answer_length: 3
  lora:
    r: 64
    alpha: 64
    dropout: 0.05
    target_modules: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]
  num_generations: 32
  per_device_train_batch_size: 2
  gradient_accumulation_steps: 8
  max_steps: 1500
  max_completion_length: 512
  learning_rate: 5e-6
  optim: adamw_bnb_8bit
  save_steps: 100
  use_vllm: true
  vllm_mode: server
  vllm_server_base_url: http://127.0.0.1:8001

evaluate:
  max_questions: 1000
  samples: 20
  checkpoints: true
  baselines: [best_prompt, metafaith, fut]
  rater: judge

rewrite: {}
