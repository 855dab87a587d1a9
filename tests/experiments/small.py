"""Changes that shrink each preset to a second or so."""

NEED_TORCH = ("deep-clones", "text-clones", "trained-filters")  # tests/deep shrinks these
_NETWORKS = ["steps=70", "network.width=5", "measure.test_size=20", "measure.points=3"]
_CUSTOM = ["learner.steps=70", "learner.at=[9, 70]", "learner.test_size=20"]
SMALL = {
    "clones": [*_NETWORKS, "clones=['isotropic', 'marginal']"],
    "committee": [
        "curves={dim=9, steps=70, test_size=20, points=3}",
        "escape={overlap_dims=[9, 12, 15], ode_dims=[1e9], duration=3, level=0.1, points=3}",
    ],
    "cumulant-order": [
        *_NETWORKS[1:],
        "dims=[2, 3]",
        "shown_dim=2",
        "steps_per_dim=40",
        "lr=0.1",
        "cases=[{name='shifted', mean=3}]",
    ],
    "custom": [
        "let.d=3",
        "learner.steps=70",
        "learner.lr=0.01",
        "network.width=5",
        "learner.test_size=20",
    ],
    "denoiser-scaling": [*_CUSTOM, "network.width=2", "measurements.0.n=20"],
    "denoiser-stairs": [*_CUSTOM, "let.d=4", "figure.bayes=false"],
    "depth": [*_CUSTOM, "let.width=3", "figure.bayes=false"],
    "hidden-manifold": [*_CUSTOM, "let.d=30", "let.latents=5"],
    "scaling-laws": [*_CUSTOM, "let.latents=20", "let.d=30", "replicas=2"],
    "localisation": [*_NETWORKS, "data.shape=[4, 5]", "data.periodic=false"],
    "matrix-tensor": ["dim=12", "order=4", "steps=9", "matrix_snrs=[2]"],
    "mixed-cumulant-stairs": [*_NETWORKS, "data.dim=6"],
    "phase-swap": [],
    "teacher-staircase": [*_NETWORKS, "data.dim=6", "lr=0.001"],
    "universality": ["let.d=10", "learner.n=[5, 10, 20]", "learner.test_size=20"],
    "correlated-latents": ["dim=16", "steps=300", "points=5"],
    "fastica-threshold": [
        "dims=[4, 6]",
        "one_step.thetas=[2, 3]",
        "iterated.thetas=[2.5]",
        "iterated.steps=4",
    ],
    "image-ica": ["side=4", "components=3", "samples=300", "test_samples=200", "max_iter=5"],
    "reduce-and-conquer": ["cases=[{dim=8, samples_per_dim=20}]", "steps=3"],
    "smoothed-sgd": [
        *(f"methods.{i}.dims=[6, 8]" for i in range(3)),
        "trace.dim=8",
        "trace.steps=100",
    ],
}
