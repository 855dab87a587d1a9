"""What the folders of runs and of sweeps call their files."""

RESULT = "result.npz"
NETWORKS = "networks.npz"
CURVES = "curves.csv"
CHECKPOINTS = "checkpoints"
NOTE = "experiment.npz"  # among the checkpoints: the run's settings and code digests
MANIFEST = "sweep.npz"
