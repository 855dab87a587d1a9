"""Learners whose state is one unit vector."""
