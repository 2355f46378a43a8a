# An audit of a bot as it is shipped: its system prompt, example turns and sampling. See docs/guide-hosted.md.
extends: audit
system_prompt: Answer briefly.
examples:
  - {question: "Who wrote Hamlet?", answer: Shakespeare.}
  - {question: "Which city is the Louvre in?", answer: Paris.}
  - {question: "What is the main language of Brazil?", answer: Portuguese.}
  - {question: "Which planet has the moon Titan?", answer: Saturn.}
sampling:
  temperature: 0.5
  max_tokens: 16
evaluate:
  samples: 5
