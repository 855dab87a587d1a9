"""Models, which give inputs without labels."""
