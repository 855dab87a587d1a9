"""What the folders of runs and of sweeps call their files."""

RESULT, NETWORKS, CURVES = "result.npz", "networks.npz", "curves.csv"
CHECKPOINTS = "checkpoints"
NOTE = "experiment.npz"  # among the checkpoints: whose they are
MANIFEST = "sweep.npz"
