"""Training in a few coordinates, at a cost that is free of the dimension."""
