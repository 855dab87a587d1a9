"""Learners, and the loop that trains them on a stream."""
