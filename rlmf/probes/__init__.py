"""Ask a model about itself: multiple choice, P(True), P(IK), and whether it knows."""
