"""Changes that shrink each preset to a second or so."""

SMALL = {
    "correlated-latents": ["dim=16", "steps=300", "points=5"],
    "fastica-threshold": [
        "dims=[4, 6]",
        "one_step.thetas=[2, 3]",
        "iterated.thetas=[2.5]",
        "iterated.steps=4",
    ],
    "image-ica": ["side=4", "components=3", "samples=300", "test_size=200", "max_iter=5"],
    "reduce-and-conquer": ["cases=[{dim=8, ratio=20}]", "steps=3"],
    "smoothed-sgd": [
        *(f"methods.{i}.dims=[6, 8]" for i in range(3)),
        "trace.dim=8",
        "trace.steps=100",
    ],
}
