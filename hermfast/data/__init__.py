"""Reading files, and the data sets that hermfast knows."""
