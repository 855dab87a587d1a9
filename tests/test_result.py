import csv
import dataclasses
import sys

import numpy as np
import pandas
import pytest

import hermfast as hf


def result_with(gaps, se=0.01):
    gaps = np.array(gaps, float)
    ones = np.ones_like(gaps)
    steps = 10 ** np.arange(gaps.shape[1])
    return hf.Result(
        steps=steps,
        samples=2 * steps,
        loss={"low": ones, "high": ones + gaps},
        loss_se={"low": ones / 8, "high": ones / 8},
        error={"low": ones / 4, "high": ones / 2},
        gap_se=np.full((*gaps.shape, 2, 2), se),
        overlap=np.zeros((*gaps.shape, 0)),
        directions=[],
        weights=np.zeros((len(gaps), 0)),
        stopped_at=np.full(len(gaps), -1),
        measured={"norm": 3 * ones, "vector": np.ones((*gaps.shape, 2))},
        key=hf.Key(1),
        replica=np.arange(len(gaps)),
        diverged_at=np.where(np.isnan(gaps[:, -1]), 500, -1),
        settings={"replicas": list(range(len(gaps)))},
        labels={"panel": np.array(["a, b", "c"] * len(gaps))[: len(gaps)]},
    )


def test_the_repr_gives_the_final_values():
    text = repr(result_with([[9, 0.25], [9, 0.5], [9, np.nan]]))
    assert "final_loss={'low': 1, 'high': 1.25 to 1.5}" in text
    assert "diverged=1" in text
    model = hf.SpikedCumulant(4, 1, rng=0)
    still = hf.spherical_sgd(model, contrast="he4", steps=1, lr=0, init_overlap=-0.5)
    assert "final_overlap={'spike': 0.5}" in repr(still)
    assert "last_step=1," in repr(still)


def test_curves_part_when_the_gap_stays_open():
    gaps = [
        [0, 0.2, 0.2, 0.2],
        [0.2, 0.04, 0.2, 0.2],
        [0.2, 0.2, 0.2, 0],
        [1, 1, 1, 1],
        [1, 1, 1, np.nan],
    ]
    result = result_with(gaps)
    np.testing.assert_array_equal(result.parting_step("low", "high"), [10, 100, np.nan, 1, np.nan])
    assert np.isnan(result.parting_step("high", "low")).all()
    assert np.isnan(result.parting_step("low", "high", pooled=True)).all()


def test_pooling_shrinks_the_standard_error():
    result = result_with([[0, 0.2]] * 4, se=0.1)
    assert np.isnan(result.parting_step("low", "high")).all()
    assert result.parting_step("low", "high", pooled=True).tolist() == [10]
    with pytest.raises(ValueError, match="distinct replicas"):
        dataclasses.replace(result, replica=np.zeros(4, int)).parting_step(
            "low", "high", pooled=True
        )


def test_select():
    result = result_with([[0, 1], [2, 3], [4, 5]])
    assert result.select(panel="a, b").gap("low", "high").value.tolist() == [[0, 1], [4, 5]]
    assert result.select(panel="a, b").settings["replicas"] == [0, 2]
    with pytest.raises(ValueError, match="no replica has panel='z'"):
        result.select(panel="z")
    with pytest.raises(ValueError, match="did you mean 'high'"):
        result.gap("low", "hihg")


def test_csv_is_tidy_and_exact(tmp_path):
    result_with([[0, 1 / 3], [2, np.nan]]).to_csv(tmp_path / "curves.csv")
    lines = list(csv.DictReader((tmp_path / "curves.csv").read_text().splitlines()))
    assert len(lines) == 8
    assert lines[3] == {
        "panel": "a, b",
        "replica": "0",
        "step": "10",
        "samples": "20",
        "test": "high",
        "loss": repr(1 + 1 / 3),
        "loss_se": "0.125",
        "error": "0.5",
        "diverged_at": "",
        "norm": "3.0",
    }
    assert (lines[7]["loss"], lines[7]["diverged_at"]) == ("nan", "500")


def test_shapes_are_checked():
    with pytest.raises(ValueError, match=r"1 replicas .* 2 measurements"):
        dataclasses.replace(result_with([[0, 1]]), labels={"panel": np.array(["a", "b"])})


def test_never_parting_can_be_told_from_diverging():
    result = result_with([[0, 1, 1], [0, 0, 0], [1, 1, np.nan]])
    times = result.parting_step("low", "high", never=np.inf)
    np.testing.assert_array_equal(times, [10, np.inf, np.nan])
    assert hf.recovery_exponent([1, 2], [[*times[:2], 10], [40] * 3]).exponent == pytest.approx(2)
    with pytest.raises(ValueError, match=r"parting_step, which needs never=np\.inf"):
        hf.recovery_exponent([1, 2], [result.parting_step("low", "high")[:2]] * 2)


def test_csv_to_an_open_file(tmp_path):
    result = result_with([[0, 1]])
    result.to_csv(tmp_path / "path.csv")
    with (tmp_path / "text.csv").open("w") as text, (tmp_path / "bytes.csv").open("wb") as binary:
        result.to_csv(text)
        result.to_csv(binary)
    assert len({path.read_text() for path in tmp_path.iterdir()}) == 1


def test_pandas_holds_the_csv_with_its_text_unescaped(tmp_path):
    result = result_with([[0, 1 / 3], [2, np.nan]])
    result = dataclasses.replace(result, labels={"panel": np.array(["=a", "b"])})
    result.to_csv(tmp_path / "curves.csv")
    frame = result.to_pandas()
    read = pandas.read_csv(tmp_path / "curves.csv", dtype={"diverged_at": "Int64"})
    pandas.testing.assert_frame_equal(frame.drop(columns="panel"), read.drop(columns="panel"))
    assert frame.panel.tolist() == ["=a"] * 4 + ["b"] * 4
    assert frame.diverged_at.isna().tolist() == [True] * 4 + [False] * 4


def test_xarray_has_named_axes_and_owns_its_numbers():
    result = dataclasses.replace(result_with([[0, 1], [2, np.nan]]), replica=np.array([7, 7]))
    data = result.to_xarray()
    assert data.loss.dims == ("replica", "time", "test")
    np.testing.assert_array_equal(data.loss.sel(test="high"), result.loss["high"])
    assert data.samples.sel(time=10) == 20
    assert data.loss.groupby("panel").mean().sel(panel="c", time=1, test="high") == 3
    assert data.vector.dims == ("replica", "time", "vector_0")
    np.testing.assert_array_equal(data.diverged_at, [np.nan, 500])
    data.norm[:] = 0
    assert (result.measured["norm"] == 3).all()


def test_names_that_clash_lose_no_numbers():
    names = ["loss", "measured.loss", "time", "test", "stopped_at", "v_0"]
    measured = {name: np.full((1, 2), -1.5 - i) for i, name in enumerate(names)}
    measured["v"] = np.zeros((1, 2, 3))
    labels = {"test": np.array(["mine"])}
    result = dataclasses.replace(result_with([[0, 1]]), measured=measured, labels=labels)
    for table in (result.to_pandas(), result.to_xarray()):
        firsts = {np.ravel(table[name])[0] for name in table}
        assert firsts >= {-1.5 - i for i in range(len(names))}
        assert np.ravel(table["label.test"])[0] == "mine"
        assert np.ravel(table["loss"])[0] == 1


def test_tables_of_a_run_without_tests():
    model = hf.SpikedCumulant(4, 15, rng=0)
    result = hf.spherical_sgd(model, contrast="he4", steps=9, lr=0.01, at=[0, 9], rng=0)
    frame = result.to_pandas()
    assert frame[["test", "loss"]].isna().all(axis=None)
    data = result.to_xarray()
    assert dict(data.sizes) == {"replica": 1, "time": 2, "direction": 1, "input": 4}
    np.testing.assert_array_equal(data.overlap, result.overlap)


def test_xarray_is_asked_for_if_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ImportError, match="pip install xarray"):
        result_with([[0, 1]]).to_xarray()
