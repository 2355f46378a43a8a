"""The config, the run folder, the order of stages and resuming."""
