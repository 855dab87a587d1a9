"""The released kinds of experiment: each one's keys, figure and summary."""
