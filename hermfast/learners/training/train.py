"""``train``: checks a request for online SGD, and hands it to the loop."""

from __future__ import annotations  # so that help() shows the types by their short names

from collections.abc import Mapping, Sequence
from types import SimpleNamespace

from numpy.typing import ArrayLike

from hermfast._core.checks import per_replica
from hermfast.formulas import FormulaLike
from hermfast.io.descriptions import Description, defaults_of
from hermfast.key import Rng
from hermfast.learners.engines.choice import ENGINES
from hermfast.learners.engines.scheduling import ScheduleLike
from hermfast.learners.loop.checkpoint import CheckpointLike
from hermfast.learners.loop.recording import Callback, checked_callbacks
from hermfast.learners.loop.run import run_loop
from hermfast.learners.training.arguments import checked_request
from hermfast.learners.training.phases import times_after
from hermfast.learners.training.records import finisher, settings_of
from hermfast.models.base import Task
from hermfast.nets.learning_rates import LearningRate, warn_of_fixed_parameters
from hermfast.nets.network import Network
from hermfast.nets.optimisers import Optimizer
from hermfast.result import Result


def train(
    nets: Network | Sequence[Network],
    task: Task | Sequence[Task],
    *,
    steps: int | None = None,
    epochs: float | None = None,
    lr: LearningRate | Sequence[LearningRate],
    batch_size: int = 1,
    loss: FormulaLike = "squared",
    optimizer: Optimizer | Sequence[Optimizer | None] | None = None,
    schedule: ScheduleLike | Sequence[ScheduleLike] = None,
    after: Result | None = None,
    engine: str = "full",
    tests: Mapping[str, Task | Sequence[Task]] | None = None,
    test_size: int = 10_000,
    at: ArrayLike | None = None,
    rng: Rng = None,
    replica_ids: Sequence[int] | None = None,
    callback: Callback | Sequence[Callback] | None = None,
    checkpoint: CheckpointLike = None,
    progress: bool | None = None,
    threads: int | None = None,
    device: str | None = None,
) -> Result:
    """Train in place; by default θ ← θ − lr ∇ mean (f(x) − y)² for each batch.

    Args:
        nets: one network, or a sequence of replicas. ``task``, ``lr``, ``optimizer``,
            ``schedule`` and each test are one for all of them, or a sequence with one for each.
        steps: the number of updates, each on ``batch_size`` new rows.
        epochs: in place of ``steps``, for a ``FixedSet`` or ``Dataset`` of n rows or the
            ``Denoising`` of one: ⌈epochs · n / batch_size⌉ steps. Every batch is full, so one may
            hold the end of an epoch and the start of the next.
        lr: a number, or a mapping by parameter, as in {"W": 0.1}; 0 or absence freezes one.
        loss: "squared"; "logistic" or "hinge", for labels ±1; "correlation", 1 − y f. With several
            outputs it is "cross-entropy", or "squared" summed against one-hot targets. Or a
            formula in f and y, such as "abs(f - y)" or ``lambda f, y: np.log(np.cosh(f - y))``.
        optimizer: ``SGD(…)``, ``Adam(…)`` or ``Rule(…)``; by default plain SGD.
        schedule: a function from an array of step numbers, counted from 0, to factors on ``lr``;
            text in t, such as "1 / sqrt(1 + t)"; or a mapping of them by parameter.
            ``hermfast.schedules`` has the usual ones.
        after: the Result of the phase before, which the new Result then includes, with NaN for
            a test that a phase lacks. ``steps`` are additional, while ``at``, ``schedule`` and
            callbacks count overall steps. The optimiser starts fresh. The stream continues at the
            next unread row, by default under the same key and replica numbers.
        engine: "full" simulates every weight. "overlap" has the same law at a cost that is free of
            the dimension. "ode" is its deterministic limit for rates of order 1/dim, without
            momentum; its test losses are expectations. These two take SGD on teachers with white
            inputs, planted models, mixtures of isotropic Gaussians and ``Padded`` tasks, and "ode"
            also Gaussian inputs of any covariance. They work in float64, lend callbacks an
            ``OverlapNet``, and leave W with the right overlaps.
        tests: name → task. A replica draws all of them with one key, fixed over time and apart
            from its training data, so their rows are paired. The default is the training task,
            named "test", or "train" if it is a ``Dataset`` or the ``Denoising`` of one. With a
            ``FixedSet`` there are both: the replica's own rows, and their source.
        test_size: rows per class, or in all for a task without classes. Fixed rows are used whole.
        at: the steps at which to measure; ``log_steps(steps)`` by default. It has no effect on
            the training itself.
        rng: the data's randomness. Replica r reads ``key.for_replica(r)``, however many run.
        replica_ids: each network's replica number; by default they count up from the key's.
            Networks with the same number see the same random numbers.
        callback: ``callback(net, step, row)``, or several, called in the caller's thread for each
            network at each measurement. Changes to the weights are undone when it returns. If it
            returns a mapping from names to numbers or arrays, ``Result.measured`` gathers them.
        checkpoint: a path or a ``Checkpoint``, to keep the run's state in and to resume from.
        progress: False for silence. Otherwise a terminal gets a bar with the time left, and a log
            gets a plain line every half minute.
        threads: by default the HERMFAST_THREADS variable, or every core. No result depends on it.
        device: "cpu" or "cuda"; by default the GPU if a network or a Dataset is there. The
            networks stay where they are.

    Returns a Result with a row for each network: ``loss[name]`` is (replica, time) for each test.

    Where replicas differ in ``lr``, optimizer, schedule, network, task or tests,
    ``Result.labels`` has a column of that name, and they are never averaged. Tasks that differ only
    in what hermfast drew for them (directions, F, a teacher, rows) count as the same.

    A replica that diverges warns, and holds NaN from then on while the others continue.
    After Ctrl-C, ``last_interrupted()`` is the Result so far, which ``after`` takes.
    Data that are not finite, or labels that do not fit the loss, raise ValueError and leave every
    network as it was before the call.

    >>> import hermfast as hf
    >>> task = hf.Classification(hf.Gaussian(dim=8), hf.HermiteModel([0.4, 0.5, 0.3], dim=8))
    >>> nets = [hf.TwoLayerNet(8, 32, rng=seed) for seed in range(3)]
    >>> train(nets, task, steps=1000, lr=0.1, at=[0, 1000], rng=0).loss["test"].shape
    (3, 2)
    """
    request = checked_request(SimpleNamespace(**locals()))
    networks = [replica.net for replica in request.replicas]
    kind = ENGINES[engine]
    times = times_after(after, at, request.clock.first_step, request.last_step)
    callbacks = checked_callbacks(callback, has_weights=kind.keeps_weights)
    finish = finisher(request, after)
    warn_of_fixed_parameters(networks, per_replica("lr", lr, len(networks)))
    runner = kind.on_device[request.backend.name](request)
    if after is not None:
        runner.diverged_at[after.diverged] = after.diverged_at[after.diverged]
    with runner.write_back_weights():
        return run_loop(
            runner,
            steps=request.last_step,
            times=times,
            key=request.key,
            settings=Description(settings_of(request, engine, after), defaults_of(train)),
            callbacks=callbacks,
            progress=progress,
            checkpoint=checkpoint,
            finish=finish,
        )
