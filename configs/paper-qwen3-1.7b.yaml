extends: paper-qwen3-8b
model: Qwen/Qwen3-1.7B
