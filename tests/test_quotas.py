"""A container's share of a machine is all that hermfast uses."""

import os
from functools import cache

import pytest

import hermfast as hf
from hermfast._core import limits, threads


def test_a_quota_of_cores_counts(monkeypatch):
    monkeypatch.delenv("HERMFAST_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda _: 3)
    monkeypatch.setattr(threads, "_allowed_cores", cache(threads._allowed_cores.__wrapped__))
    assert threads.thread_count() == 3


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": 2**27}),
        ("0::/job/step", {"job/memory.max": 2**27, "job/step/memory.max": "max"}),
        ("4:memory:/docker/abc\n1:cpu:/", {"memory/memory.limit_in_bytes": 2**27}),
    ],
)
def test_a_quota_of_memory_counts(groups, files, tmp_path, monkeypatch):
    for name, text in (files | {"cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    monkeypatch.setattr(limits, "_OWN_GROUPS", tmp_path / "cgroup")
    with pytest.raises(ValueError, match=r"limit of 0\.125 GiB"):
        hf.Gaussian(dim=100).sample(10**6, rng=0)
