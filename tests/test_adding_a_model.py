import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/architecture.md"
USE = """
import numpy as np

import hermfast as hf
from box import Box
from hermfast.io.registry import nameable

model = nameable()["Box"](dim=3, half_width=2)
assert hf.fit_quality(model, model.sample(50_000, rng=0)).cov_error < 0.03
np.testing.assert_array_equal(model.sample(9, rng=0)[4:], model.sample(5, rng=0, start=4))

task = hf.Classification(model.gaussian_equivalent(), model)
hf.save("task.npz", task)
np.testing.assert_equal(hf.load("task.npz").sample(9, rng=0), task.sample(9, rng=0))

tasks = [hf.Classification(task.negative, Box(3, width)) for width in (1, 2)]
nets = [hf.TwoLayerNet(3, 2, rng=0) for _ in tasks]
result = hf.train(nets, tasks, steps=2, lr=0.1, test_size=5, rng=0)
print(hf.load("task.npz").positive, *result.labels["task"], sep="; ")
"""


def test_the_documented_file_is_all_that_a_new_model_needs(python, tmp_path):
    section = PAGE.read_text("utf-8").split("## Adding a model")[1]
    (tmp_path / "box.py").write_text(
        re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], "utf-8"
    )
    # In another process, where declaring a class leaves this one's registry alone.
    assert python(USE).split("; ") == [
        "Box(dim=3, half_width=2)",
        "positive.half_width=1.0",
        "positive.half_width=2.0",
    ]
