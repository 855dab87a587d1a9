"""The one training loop: its engines' contract, its checkpoints and its records."""
