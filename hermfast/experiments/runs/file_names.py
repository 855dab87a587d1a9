"""What the folders of runs and of sweeps call their files."""

RESULT = "result.npz"
NETWORKS = "networks.npz"
CURVES = "curves.csv"
CHECKPOINTS = "checkpoints"
NOTE = "experiment.npz"  # among the checkpoints: whose they are
MANIFEST = "sweep.npz"
