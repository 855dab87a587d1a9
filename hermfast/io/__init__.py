"""How objects and runs are written down, and recognised again."""
