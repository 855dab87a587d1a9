"""Sources of data: models give inputs, and tasks give labelled inputs."""
