"""Evolution strategies for metacognitive alignment: teach a model to say whether it knows."""
