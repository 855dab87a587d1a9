"""Tasks, which give labelled inputs."""
