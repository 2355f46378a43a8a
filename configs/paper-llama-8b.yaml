# The paper's run, on six GPUs: launch/all.sh paper-llama-8b. It has not run on a GPU.
# docs/guide-paper.md has the steps and the published figures, and docs/method.md the departures from the paper.
# It matches the paper's code in models, datasets, batch, schedules and 4-bit pre-SFT. Comments note what differs.
model: meta-llama/Llama-3.1-8B-Instruct
processes: 4
readout: sampled
data:
  # UMWP is not on the Hub. Save data/StandardDataset.jsonl of github.com/Yuki-Asuuna/UMWP as umwp.jsonl.
  # As in the paper's code, PopQA has six relations, and HaluEval asks whether a response is a hallucination.
  # That code tests on SuperGLUE's test split, whose labels are hidden, and on a cut of MATH's training split.
  # Here they are tested on SuperGLUE's validation split and on MATH's own test split.
  source:
    [popqa_six, simpleqa, selfaware, sciq, math, "umwp:umwp.jsonl", mmlu, halueval_detect, arc_challenge, superglue]
judge:
  urls: http://127.0.0.1:8000/v1
  model: Qwen/Qwen3-32B-FP8
  concurrency: 128
  hides_question: true  # As in the paper's code.
sampling:
  # A cut answer loses its last confidence, so evaluation and selection draw it again with 1,024 tokens.
  # The paper's code stops evaluation at 256, and selection at 1,024.
  max_tokens: 256
engine:
  max_model_len: 8192

select:
  strategy: high+low

sft:
  drafts:
    max_questions: 2000  # 200 from each dataset.
    instruction: Answer the question.
    # A draft is told its length before it is drawn, so that its samples answer the prompt that is trained on.
    # The paper's code writes the direction afterwards, to fit the draft.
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
  # This leaves 1,900 drafts. The paper's code trains on 1,800: it holds out a further 5%, which choose nothing.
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
  counts_itself: true  # As in the paper's code.
  max_steps: 1500
  max_completion_length: 512  # Whatever the prompt. The paper's code takes a long prompt's length off it.
  min_p: 0.1  # In the rollouts alone, as in the paper's code.
  top_k: 512  # The paper's code has none, but TRL needs a bound beside min_p under vLLM.
  learning_rate: 5e-6
  optim: adamw_bnb_8bit
  save_steps: 100
  use_vllm: true
  vllm_mode: server
  vllm_server_base_url: http://127.0.0.1:8001
  vllm_importance_sampling_mode: token_truncate
  vllm_importance_sampling_clip_max: 2  # Each token's ratio is cut here, as in TRL 0.23, which the paper's code pins.

evaluate:
  max_questions: 1000
  samples: 20
  checkpoints: true
  baselines: [best_prompt, metafaith, fut]
  rater: judge

# By template. The paper's code rewrites with Gemini and GPT models, which need a key: name one as rewrite.model.
rewrite: {}
