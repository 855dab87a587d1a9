import csv
import gzip
import struct
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import hermfast as hf

EPOCHS = 2  # of the recipe's 100, which all cost the same


@pytest.fixture(scope="module")
def t_shirts():
    return hf.fashion_mnist(label=0)[0]


def torch_gan(x):
    """The same recipe, with fused Adam and no gradient that is not needed."""
    generator = nn.Sequential(nn.Linear(100, 784), nn.Tanh())
    judge = nn.Sequential(nn.Linear(784, 128), nn.ReLU(inplace=True), nn.Linear(128, 1))
    generator_adam, judge_adam = (
        torch.optim.Adam(m.parameters(), 1e-4, fused=True) for m in (generator, judge)
    )
    labels, loss = torch.cat([torch.ones(48, 1), torch.zeros(48, 1)]), nn.BCEWithLogitsLoss()
    for _ in range(EPOCHS):
        batches = x[torch.randperm(len(x))].split(48), torch.randn(len(x), 100).split(48)
        for real, z in zip(*batches, strict=True):
            fake = generator(z)
            judge_adam.zero_grad()
            (2 * loss(judge(torch.cat([real, fake.detach()])), labels)).backward()
            judge_adam.step()
            generator_adam.zero_grad()
            loss(judge(fake), labels[:48]).backward(inputs=list(generator.parameters()))
            generator_adam.step()


def test_gan(record, t_shirts):
    record("gan-hermfast", lambda: hf.fit_gan(t_shirts, epochs=EPOCHS, rng=0), EPOCHS / 100, 3)


def test_torch_gan(record, t_shirts):
    record("gan-torch", lambda: torch_gan(torch.tensor(t_shirts)), EPOCHS / 100, 3)


def test_direct_fit(record, t_shirts):
    record("direct-fit", lambda: hf.HermiteModel.fit(t_shirts, degree=3), 1, 3)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Fashion-MNIST's training images once and ten times over, and a table likewise."""
    folder, images = (
        tmp_path_factory.mktemp("files"),
        np.uint8(hf.fashion_mnist()[0] * 127.5 + 127.5),
    )
    packed = gzip.compress(images.tobytes(), 1)
    table = "".join(",".join(map(str, row)) + "\n" for row in images[:1000].tolist())
    for copies in (1, 10):
        head = struct.pack(">IIII", 0x803, copies * len(images), 28, 28)
        (folder / f"idx-{copies}").write_bytes(gzip.compress(head) + packed * copies)
        (folder / f"table-{copies}").write_text(table * copies)
    return folder


@pytest.mark.parametrize("copies", [1, 10])
@pytest.mark.parametrize("form", ["idx", "table"])
def test_reading(record, files, form, copies):
    path = files / f"{form}-{copies}"
    record(f"read-{form}-{copies}", lambda: hf.read_array(path), copies, 1)


@pytest.mark.parametrize("form", ["idx", "table"])
def test_reading_takes_memory_in_proportion(files, form):
    shares = []
    for copies in (1, 10):
        tracemalloc.start()
        size = hf.read_array(files / f"{form}-{copies}").nbytes
        shares.append(tracemalloc.get_traced_memory()[1] / size)
        tracemalloc.stop()
    assert shares[1] <= min(1.05 * shares[0], 2.2)


# name → how pandas writes it
CSV_FORMS = {
    "17 digits": {},
    "6 decimals": {"float_format": "%.6f"},
    "decimal commas": {"sep": ";", "decimal": ","},
    "quoted": {"quoting": csv.QUOTE_ALL},
    "a text column": {},
}


@pytest.mark.parametrize("reader", ["hermfast", "pandas"])
@pytest.mark.parametrize("form", CSV_FORMS)
def test_csv_against_pandas(record, tmp_path, form, reader):
    names = [f"x{j}" for j in range(50)]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 50)), columns=names)
    if form == "a text column":
        frame["kind"] = "red oak"
    path = tmp_path / "table.csv"
    frame.to_csv(path, index=False, **CSV_FORMS[form])
    marks = {key: value for key, value in CSV_FORMS[form].items() if key in ("sep", "decimal")}
    np.testing.assert_allclose(hf.read_array(path, columns=names), frame[names], atol=1e-6)
    readers = {
        "hermfast": lambda: hf.read_array(path, columns=names),
        "pandas": lambda: pd.read_csv(path, usecols=names, **marks),
    }
    record(f"csv-{reader}-{form}", readers[reader], 1)
