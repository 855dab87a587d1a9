"""Training on the CPU: a replica per job, a tile per kernel call."""

from typing import Any

from hermfast._core.threads import Job, run_jobs
from hermfast.learners.engines.base import NetworkEngine
from hermfast.learners.engines.full import FullTrainer
from hermfast.learners.engines.lockstep import Lockstep
from hermfast.learners.engines.memory import check_test_memory, check_training_memory
from hermfast.learners.engines.request import Request
from hermfast.learners.engines.trainer import Trainer
from hermfast.learners.engines.views import copied
from hermfast.learners.loop.engine import OnWork
from hermfast.learners.loop.scores import ScoredRows, Scores, score
from hermfast.nets.weights import is_finite


class CpuEngine(NetworkEngine):
    """With full first layers, unless a subclass starts other trainers."""

    def __init__(self, request: Request) -> None:
        check_test_memory(request)
        super().__init__(request)
        self._backend = request.backend  # on which tests are run
        self._threads = request.threads
        self.trainers = self._start_trainers(request)

    def _start_trainers(self, request: Request) -> list[Trainer]:
        check_training_memory(request)
        threads = max(1, request.threads // len(self.replicas))
        return [FullTrainer(replica, self.clock, threads) for replica in self.replicas]

    def _saved(self) -> list[dict[str, Any]]:
        return [copied(trainer.views()) for trainer in self.trainers]

    def _load(self, state: list[dict[str, Any]]) -> None:
        for trainer, saved in zip(self.trainers, state, strict=True):
            trainer.load(saved, self.step)

    def _advance(self, step: int, on_rows: OnWork) -> None:
        self._train_all(step, on_rows)
        run_jobs([self._publish(r, step) for r in self.running()], self._threads)

    def _train_all(self, step: int, on_rows: OnWork) -> None:
        anchor = self.trainers[0].anchor
        rows = range(anchor(self.step), anchor(step))
        lockstep = Lockstep(self.trainers, self.clock, self.diverged_at)
        jobs, alone = lockstep.jobs(self.running(), rows, self._threads)
        run_jobs(jobs + [self._train(r, rows) for r in alone], self._threads, on_rows)

    def _train(self, r: int, rows: range) -> Job:
        if rows:
            self.diverged_at[r] = yield from self.trainers[r].train(rows.start, rows.stop)

    def _publish(self, r: int, step: int) -> Job:
        self.diverged_at[r] = yield from self.trainers[r].publish(step)
        if self.diverged_at[r] < 0 and not is_finite(self.replicas[r].net):
            self.diverged_at[r] = step

    def test(self, on_work: OnWork) -> Scores:
        scores = Scores.unknown((len(self.replicas),), len(self.tests))
        if self.tests:
            run_jobs([self._test(r, scores) for r in self.running()], self._threads, on_work)
        return scores

    def _test(self, r: int, scores: Scores) -> Job:
        net = self.replicas[r].net
        plan = self.replicas[r].tests
        outputs = []
        for piece, rows in plan.pieces:
            kept = ScoredRows(plan.loss, rows, net.dtype, self._backend.xp)
            yield from self.trainers[r].predict(piece, kept)
            outputs.append(kept.pair)
        scores.put(r, score(plan, outputs))
