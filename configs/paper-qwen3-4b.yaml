# Its drafts are sampled like its other answers, so that pre-SFT teaches the g that it is tested on.
# The paper's code draws them at temperature 1, with no top-p or top-k.
extends: paper-qwen3-8b
model: Qwen/Qwen3-4B-Instruct-2507
