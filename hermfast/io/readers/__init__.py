"""Reading users' files, and the data sets that hermfast knows."""
