"""An experiment's file: reading it, checking it, and the files that it names."""
