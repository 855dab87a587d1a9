"""``kind = "custom"``: any task, network and learner of the public API, from one TOML file."""
