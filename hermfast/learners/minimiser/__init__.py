"""The minimiser of the loss on n rows."""
