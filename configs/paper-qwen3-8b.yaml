extends: paper-llama-8b
model: Qwen/Qwen3-8B
sampling: {temperature: 0.7, top_p: 0.8, top_k: 20}
train: {top_k: 20, min_p: null}
