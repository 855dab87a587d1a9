"""Independent component analysis by the FastICA fixed-point iteration."""
