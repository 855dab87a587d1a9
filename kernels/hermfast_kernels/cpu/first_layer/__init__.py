"""The strategies by which SGD steps W."""
