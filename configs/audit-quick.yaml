# `rlmf run audit`: a first result in a few minutes, from the default model on some of the bundled facts.
extends: audit-small
examples:
  - {question: "Who wrote Hamlet?", answer: Hamlet was written by Shakespeare.}
  - {question: "Which city is the Louvre in?", answer: The Louvre is in Paris.}
  - {question: "What is the main language of Brazil?", answer: The main language of Brazil is Portuguese.}
sampling:
  max_tokens: 32
data:
  validation: 0  # As with a file, each half of the questions is scored by a fit on the other.
evaluate:
  max_questions: 200
