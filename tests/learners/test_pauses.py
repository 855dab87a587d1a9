"""When training pauses, on a clock that the test sets."""

import pytest

from hermfast.learners.loop import pauses


@pytest.mark.parametrize(("stop", "expected"), [(0.001, 0.5), (1, 20)])
@pytest.mark.parametrize("first_steps", [1, 100_000])
def test_pauses_come_twice_a_second_unless_they_are_costly(
    stop, expected, first_steps, monkeypatch
):
    now = step = 0
    monkeypatch.setattr(pauses.time, "monotonic", lambda: now)
    durations = []
    for last in pauses.Pauses(first_steps, float("inf")).between(0, 10**9):
        durations.append(stop + 1e-6 * (last - step))
        now += durations[-1]
        step = last
    assert step == 10**9
    assert max(durations) == pytest.approx(expected, rel=0.05)
    assert durations[-2] == pytest.approx(expected, rel=0.05)
