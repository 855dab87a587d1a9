"""Sources in the few coordinates outside which they are white noise."""
