"""What the experiments on the spiked cumulant model share."""

from typing import Any

from hermfast.experiments.experiment import Experiment
from hermfast.models.inputs.spiked import SpikedCumulant


class SpikedExperiment(Experiment):
    snr: float = 15.0
    latent: Any = "sign"

    def _model(self, dim: int) -> SpikedCumulant:
        return SpikedCumulant(dim, self.snr, latent=self.latent, rng=self.seed)
