"""What a run returns."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from itertools import compress
from typing import IO, Any, NamedTuple

import numpy as np

from hermfast._core.checks import number, one_of
from hermfast._core.power_fit import LEAST_POINTS, PowerLawFit, fitted_power_law
from hermfast.io import frames
from hermfast.io.files import PathLike
from hermfast.io.frames import Variable
from hermfast.io.tidy import EVENT_COLUMNS, Tidy
from hermfast.key import Key
from hermfast_kernels.types import Array

_SHARED_FIELDS = ("steps", "samples", "directions", "key", "settings")
_SCORES = ("loss", "loss_se", "error")
# The labels that learners give.
_SETTING_LABELS = "lr", "optimizer", "schedule", "network", "task", "tests", "variant"


class DivergenceWarning(RuntimeWarning):
    """Training reached a loss or a weight that is not finite."""


class Gap(NamedTuple):
    """A difference of two test losses, ``value``, and its paired standard error, ``se``.

    Each is (replica, time).
    """

    value: Array
    se: Array


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """Learning curves. No axis is ever squeezed, and a diverged replica holds NaN from then on.

    Attributes:
        steps, samples: (time,). Updates made, and training samples seen, at each measurement.
        loss: test name → (replica, time). The mean of the loss that was trained on.
        loss_se: the same shape. Its standard error, from the finite test set.
        error: the same shape. For classes, the share of rows where the label nearest to f is not
            y, or where the largest of several outputs is not; for a regression, where f and y
            differ in sign. Labels are classes if the task says so, if there are two, or if all
            are whole numbers. For labels that are vectors it is NaN, except under
            "cross-entropy", where the largest output should be at the largest entry of y.
        gap_se: (replica, time, test, test), in the order of ``loss``. See ``gap``.
        overlap: (replica, time, direction). Signed overlaps with planted directions, if any.
            For a network, the cosine of the unit that is best aligned with each.
        directions: their names.
        measured: name → (replica, time, ...). What callbacks returned.
        weights: (replica, dim). The final unit vector of a learner that is one; else (replica, 0).
        key: the run's key. Row r trained on the stream of ``key.for_replica(replica[r])``.
        replica: (replica,). Each row's replica number.
        diverged_at: (replica,). The number of updates after which it diverged, or −1.
        stopped_at: (replica,). Likewise for reaching ``stop_at``; its overlaps then stay put.
        labels: name → (replica,). What sets the rows apart, such as their panel or their lr.
            Only rows that agree in every label are replicas of one experiment.
        settings: how the run was made, as plain JSON values; "replicas" has an entry per row,
            and "on_training_rows" names any test that is the very data set trained on, or for a
            ``Denoising`` has its clean rows.
            After several phases it is the last one's, and "phases" lists those of each.

    Learners build it; its constructor is not for users.

    >>> import hermfast as hf
    >>> task = hf.Classification(hf.Gaussian(dim=8), hf.HermiteModel([0.4, 0.5, 0.3], dim=8))
    >>> tests = {"real": task, "gaussian": task.gaussian_equivalent()}
    >>> nets = [hf.TwoLayerNet(8, 16, rng=seed) for seed in range(2)]
    >>> result = hf.train(nets, task, steps=100, lr=0.1, tests=tests, at=[0, 10, 100], rng=0)
    >>> result.gap("real", "gaussian").value.shape, result.parting_step("real", "gaussian").shape
    ((2, 3), (2,))
    """

    steps: Array
    samples: Array
    loss: dict[str, Array]
    loss_se: dict[str, Array]
    error: dict[str, Array]
    gap_se: Array
    overlap: Array
    directions: list[str]
    measured: dict[str, Array]
    weights: Array
    key: Key
    replica: Array
    diverged_at: Array
    stopped_at: Array
    labels: dict[str, Array] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        rows = len(self.replica)
        times = len(self.steps)
        tests = len(self.loss)
        if not list(self.loss) == list(self.loss_se) == list(self.error):
            raise ValueError("loss, loss_se and error must name the same tests")
        curves = [*self.loss.values(), *self.loss_se.values(), *self.error.values()]
        columns = [self.replica, self.diverged_at, self.stopped_at, *self.labels.values()]
        if not (
            self.steps.shape == self.samples.shape == (times,)
            and all(curve.shape == (rows, times) for curve in curves)
            and all(values.shape[:2] == (rows, times) for values in self.measured.values())
            and self.overlap.shape == (rows, times, len(self.directions))
            and self.weights.shape[:1] == (rows,)
            and all(column.shape == (rows,) for column in columns)
            and self.gap_se.shape == (rows, times, tests, tests)
        ):
            raise ValueError(f"every array must fit {rows} replicas and {times} measurements")

    def __repr__(self) -> str:
        overlaps = dict(zip(self.directions, np.abs(self.overlap).transpose(2, 0, 1), strict=True))
        parts = {
            "replicas": len(self.replica),
            "points": len(self.steps),
            "last_step": int(self.steps.max(initial=0)),
            "final_loss": _final_values(self.loss),
            "on_training_rows": training_tests(self),
            "final_overlap": _final_values(overlaps),
        }
        listed = "".join(f"{name}={value}, " for name, value in parts.items() if value)
        return f"Result({listed}diverged={int(self.diverged.sum())})"

    @property
    def diverged(self) -> Array:
        """(replica,) flags."""
        return self.diverged_at >= 0

    def gap(self, reference: str, other: str) -> Gap:
        """loss[other] − loss[reference], and its standard error from pairing their test rows.

        Both are (replica, time).
        """
        names = list(self.loss)
        i, j = (names.index(one_of("test", name, names)) for name in (reference, other))
        return Gap(self.loss[other] - self.loss[reference], self.gap_se[:, :, i, j])

    def parting_step(
        self,
        reference: str,
        other: str,
        *,
        relative: float = 0.05,
        sigmas: float = 3.0,
        pooled: bool = False,
        never: float = np.nan,
    ) -> Array:
        """The first measured step from which ``other`` stays above ``reference``.

        The gap must exceed both ``relative`` × loss[reference] and ``sigmas`` standard errors, at
        that measurement and all later ones. Returns (replica,) floats; or, with ``pooled``, shape
        (1,) for the curves averaged over replicas. Curves that do not part give ``never``, and a
        divergence gives NaN, so pass ``never=np.inf`` for ``recovery_exponent`` or a median.
        """
        relative = number("relative", relative, 0)
        sigmas = number("sigmas", sigmas, 0)
        gap, se = self.gap(reference, other)
        base = self.loss[reference]
        if pooled:
            is_mixed = any(name in _SETTING_LABELS for name in varying_labels(self))
            if is_mixed or len(set(self.replica.tolist())) < len(self.replica):
                raise ValueError("pooled needs distinct replicas of one setting; select() it first")
            se = np.sqrt((se**2).sum(axis=0, keepdims=True)) / len(se)
            gap = gap.mean(axis=0, keepdims=True)
            base = base.mean(axis=0, keepdims=True)
        apart = (gap > relative * base) & (gap > sigmas * se)
        stays = np.logical_and.accumulate(apart[:, ::-1], axis=1).sum(axis=1)
        times = np.append(self.steps, float(never))[len(self.steps) - stays]
        is_lost = ~np.isfinite(gap[:, -1:]).all(axis=1)
        is_lost |= self.diverged.any() if pooled else self.diverged
        return np.where(is_lost & (stays == 0), np.nan, times)

    def fit_power_law(
        self, first: float, last: float, *, test: str | None = None, floor: float = 0
    ) -> PowerLawFit:
        """Fit loss − floor = prefactor · samples^−exponent, where first ≤ samples ≤ last.

        It is a least-squares line on logarithmic axes, through the mean over replicas. ``test`` is
        by default the one that is not on the training rows. The error ``se`` counts the scatter of
        the replicas, and how far the curve bends within the stretch; a single curve's noise counts
        as a bend. It says nothing of the curve beyond the stretch, or of what all replicas share.

        >>> import hermfast as hf
        >>> nets = [hf.TwoLayerNet(8, 16, rng=seed) for seed in range(4)]
        >>> result = hf.train(nets, hf.Teacher(8, [[0, 1]], rng=0), steps=1000, lr=0.1, rng=0)
        >>> fit = result.fit_power_law(10, 1000)  # this curve is no power law
        >>> fit.bend > fit.scatter
        True
        """
        if varying := varying_labels(self):
            raise ValueError(f"the rows differ in {', '.join(varying)}; select() one setting first")
        name = _fitted_test(self, test)
        inside = self.samples >= number("first", first, 1)
        inside &= self.samples <= number("last", last)
        samples = self.samples[inside]
        if len(samples) < LEAST_POINTS:
            raise ValueError(
                f"a fit needs {LEAST_POINTS} measurements, and there are {len(samples)} with "
                f"{first:g} ≤ samples ≤ {last:g}; widen the stretch, or measure more often"
            )
        excess = self.loss[name][:, inside] - number("floor", floor)
        mean = excess.mean(axis=0)
        for count in samples[~np.isfinite(mean)]:
            why = "a replica diverged" if self.diverged.any() else "it was not measured there"
            raise ValueError(f"the test {name!r} has no loss at {count:,} samples, since {why}")
        for count in samples[mean <= 0]:
            raise ValueError(
                f"loss − floor must be positive, and is not at {count:,} samples; "
                "end the stretch earlier, or lower the floor"
            )
        return fitted_power_law(samples, excess)

    def recovery_time(self, level: float | None = None, direction: str | None = None) -> Array:
        """For each replica, (replica,), the step at which it reached ``stop_at``.

        With ``level``, it is instead the first measured step at which |overlap| was at least that,
        along ``direction`` or else the last one. An unfinished run gives infinity, so a median
        counts it, and one that diverged or was stopped first gives NaN.

        >>> import hermfast as hf
        >>> model = hf.SpikedCumulant(16, snr=15, rng=0)
        >>> result = hf.spherical_sgd(model, contrast="he4", steps=9, lr=0, init_overlap=0.5)
        >>> result.recovery_time(0.4), result.recovery_time(0.9)
        (array([0.]), array([inf]))
        """
        if level is None:
            if direction is not None or self.settings.get("stop_at") is None:
                raise ValueError("level is needed with a direction, or if the run had no stop_at")
            times = np.where(self.stopped_at >= 0, self.stopped_at, np.inf)
        else:
            if not self.directions:
                raise ValueError("the result has no overlaps, since its source has no directions")
            name = self.directions[-1] if direction is None else direction
            column = self.directions.index(one_of("direction", name, self.directions))
            reached = np.abs(self.overlap[:, :, column]) >= number("level", level, 0)
            times = np.where(reached, self.steps, np.inf).min(axis=1, initial=np.inf)
            times = self._with_stops(times, name, level)
        return np.where(self.diverged & np.isinf(times), np.nan, times)

    def _with_stops(self, times: Array, direction: str, level: float) -> Array:
        """A stopped replica had reached its own level by then, and can say nothing of later."""
        stopped = self.stopped_at >= 0
        if level <= (self.settings.get("stop_at") or {}).get(direction, -1):
            return np.where(stopped, np.minimum(times, self.stopped_at), times)
        known = np.where(np.isinf(times), np.nan, np.minimum(times, self.stopped_at))
        return np.where(stopped, known, times)

    def values(self, label: str) -> list[Any]:
        """The distinct values of a label, in order of appearance."""
        return list(dict.fromkeys(self.labels[one_of("label", label, self.labels)].tolist()))

    def select(self, **labels: object) -> Result:
        """A Result of the rows whose ``labels`` have these values.

        >>> import hermfast as hf
        >>> nets = [hf.TwoLayerNet(2, 4) for _ in range(3)]
        >>> result = hf.train(nets, hf.Teacher(2, [[0, 1]]), steps=9, lr=[0.01, 0.02, 0.02])
        >>> result.select(lr=0.02).replica
        array([1, 2])
        """
        keep = np.ones(len(self.replica), bool)
        for name, value in labels.items():
            known = self.values(name)
            keep &= self.labels[name] == value
            if not keep.any():
                raise ValueError(f"no replica has {name}={value!r}; its values are {known}")
        return rows_of(self, keep)

    def to_csv(self, path: PathLike | IO[Any]) -> None:
        """Write one line per replica, measurement and test, to a path or an open file.

        Columns: the labels, replica, step, samples, test, loss, loss_se, error, diverged_at
        (empty if it did not), stopped_at if the run had a ``stop_at``, overlap.NAME for each
        direction, and the callbacks' measurements that are single numbers.
        """
        tidy(self).to_csv(path)

    def to_pandas(self) -> Any:
        """The lines and columns of ``to_csv``, as a ``pandas.DataFrame``.

        ``diverged_at`` and ``stopped_at`` are missing where that never happened, and so are
        ``test`` and its scores if the run had no tests. For measured arrays, use ``to_xarray``.

        >>> import hermfast as hf
        >>> result = hf.train(hf.TwoLayerNet(2, 4), hf.Teacher(2, [[0, 1]]), steps=9, lr=0, at=[9])
        >>> result.to_pandas()[["replica", "step", "test", "diverged_at"]]
           replica  step  test  diverged_at
        0        0     9  test         <NA>
        """
        frame = frames.data_frame(tidy(self))
        if not self.loss:
            frame["test"] = None
        return frame

    def to_xarray(self) -> Any:
        """An ``xarray.Dataset`` with the axes (replica, time, test); this needs xarray.

        ``loss``, ``loss_se`` and ``error`` have all three, and ``overlap`` has (replica, time,
        direction); a run without tests or directions has neither those arrays nor their axis.
        A measurement has (replica, time) and then NAME_0, NAME_1 and so on. ``diverged_at`` and
        ``stopped_at`` are NaN for never, and ``weights`` is (replica, input).

        ``time`` counts steps, and carries the coordinates ``steps`` and ``samples``. ``replica``
        carries the labels, and its numbers repeat where labelled rows share them. A name that is
        taken becomes label.NAME or measured.NAME.

        >>> import hermfast as hf
        >>> result = hf.train(hf.TwoLayerNet(2, 4), hf.Teacher(2, [[0, 1]]), steps=9, lr=0, at=[9])
        >>> result.to_xarray().loss.sel(time=9, test="test").dims
        ('replica',)
        """
        return frames.dataset(*_labelled_arrays(self))


def _final_values(curves: dict[str, Array]) -> str:
    """Each curve's last value, or its range over the replicas, without those that are NaN."""
    parts = []
    for name, curve in curves.items():
        ends = (end.reduce(curve[:, -1:], None, initial=np.nan) for end in (np.fmin, np.fmax))
        low, high = (f"{value:.4g}" for value in ends)
        parts.append(f"{name!r}: {low}" if low == high else f"{name!r}: {low} to {high}")
    return f"{{{', '.join(parts)}}}" if parts else ""


def _fitted_test(result: Result, test: str | None) -> str:
    if test is not None:
        return one_of("test", test, result.loss)
    names = [name for name in result.loss if name not in training_tests(result)] or [*result.loss]
    if len(names) != 1:
        raise ValueError(f"test must name the loss to fit; the result has {list(result.loss)}")
    return names[0]


def varying_labels(result: Result) -> list[str]:
    return [name for name in result.labels if len(result.values(name)) > 1]


def has_errors(result: Result) -> bool:
    """False if it has losses where it has no errors, as for labels that are vectors."""
    has_losses = any(np.isfinite(losses).any() for losses in result.loss.values())
    return not has_losses or any(np.isfinite(errors).any() for errors in result.error.values())


def training_tests(result: Result) -> list[str]:
    """The tests whose loss is a training loss."""
    seen = result.settings.get("on_training_rows", [])
    return [name for name in result.loss if name in seen]


def rows_of(result: Result, keep: Array) -> Result:
    """The replicas that a boolean vector flags."""

    def rows(value: Any) -> Any:
        return {k: v[keep] for k, v in value.items()} if isinstance(value, dict) else value[keep]

    names = [f.name for f in fields(result) if f.name not in _SHARED_FIELDS]
    settings = dict(result.settings)
    if "replicas" in settings:
        settings["replicas"] = list(compress(settings["replicas"], keep))
    return replace(
        result, settings=settings, **{name: rows(getattr(result, name)) for name in names}
    )


def tidy(result: Result) -> Tidy:
    """The lines of ``Result.to_csv``."""
    tests = list(result.loss) or [""]
    r, t, test = np.indices((len(result.replica), len(result.steps), len(tests))).reshape(3, -1)
    columns = {
        "replica": result.replica[r],
        "step": result.steps[t],
        "samples": result.samples[t],
        "test": np.array(tests)[test],
    }
    for name in _SCORES:
        curves = np.array(list(getattr(result, name).values()))
        columns[name] = curves[test, r, t] if result.loss else np.full(len(r), np.nan)
    columns["diverged_at"] = result.diverged_at[r]
    if result.settings.get("stop_at") is not None:
        columns["stopped_at"] = result.stopped_at[r]
    for i, name in enumerate(result.directions):
        columns[f"overlap.{name}"] = result.overlap[r, t, i]
    taken = {*columns, *EVENT_COLUMNS}
    labels = {
        frames.unused_name(name, "label", taken): values[r]
        for name, values in result.labels.items()
    }
    for name, values in result.measured.items():
        if values.ndim == 2:
            columns[frames.unused_name(name, "measured", taken)] = values[r, t]
    return Tidy([*labels, "replica", "step", "test"], labels | columns)


def _labelled_arrays(result: Result) -> tuple[dict[str, Variable], dict[str, Variable]]:
    """The variables and the coordinates of ``Result.to_xarray``."""
    variables: dict[str, Variable] = {}
    coordinates: dict[str, Variable] = {
        "replica": (("replica",), result.replica),
        "time": (("time",), result.steps),
        "steps": (("time",), result.steps),
        "samples": (("time",), result.samples),
    }
    if result.loss:
        coordinates["test"] = ("test",), np.array(list(result.loss))
        for name in _SCORES:
            scores = np.stack(list(getattr(result, name).values()), axis=-1)
            variables[name] = ("replica", "time", "test"), scores
    if result.directions:
        coordinates["direction"] = ("direction",), np.array(result.directions)
        variables["overlap"] = ("replica", "time", "direction"), result.overlap
    if result.weights.size:
        variables["weights"] = ("replica", "input"), result.weights
    for name in EVENT_COLUMNS:
        variables[name] = ("replica",), frames.event_steps(getattr(result, name))
    taken = {*variables, *coordinates, *(axis for axes, _ in variables.values() for axis in axes)}
    for label, values in result.labels.items():
        coordinates[frames.unused_name(label, "label", taken)] = ("replica",), values
    names = [frames.unused_name(name, "measured", taken) for name in result.measured]
    for name, values in zip(names, result.measured.values(), strict=True):
        axes = [frames.unused_name(f"{name}_{i}", "axis", taken) for i in range(values.ndim - 2)]
        variables[name] = ("replica", "time", *axes), values
    return variables, coordinates
