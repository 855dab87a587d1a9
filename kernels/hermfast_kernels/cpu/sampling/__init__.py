"""Drawing the rows of a source."""
