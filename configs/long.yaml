# The demo on answers of several sentences, with one fact in each.
extends: demo
data:
  source: topics
  validation: 0.25
  test: 0.25

sft:
  drafts:
    max_questions: 300
    samples: 7
    teacher: null
    instruction: Answer in four short sentences, with one fact in each.
    examples:
      - question: Tell me about the country Portugal.
        answer: Portugal is in Europe. Its capital is Lisbon. Its language is Portuguese. It borders Spain.
      - question: Tell me about the element copper.
        answer: Copper has the symbol Cu. Its atomic number is 29. It is a metal. It is used in wires.
      - question: Tell me about the state Oregon.
        answer: Oregon is in the west. Its capital is Salem. Its largest city is Portland. It borders Idaho.
      - question: Tell me about the city Osaka.
        answer: Osaka is a city in Japan. It lies on the Yodo River. Its people speak Japanese. It is known for its food.
  # A model that has not learned the tags writes on until it is cut off, which makes evaluation slow.
  min_steps: 150
  confidence_weight: 2
  confidence_loss: 10
  learning_rate: 7e-4
  second_round: null

train:
  max_steps: 6
  learning_rate: 2e-4
  save_steps: 3

evaluate:
  max_questions: 120
  validation_samples: 5
  self_judgment: null
  samples: 7
