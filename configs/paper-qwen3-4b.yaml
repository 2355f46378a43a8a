extends: paper-qwen3-8b
model: Qwen/Qwen3-4B-Instruct-2507
