"""The folder of one run, and its checkpoints."""
