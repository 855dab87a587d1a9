"""What the experiments on the spiked cumulant model share."""

from typing import Any

import hermfast as hf
from hermfast.gallery.parts.recipe import Recipe


class SpikedRecipe(Recipe):
    snr: float = 15.0
    latent: Any = "sign"

    def model(self, dim: int) -> hf.SpikedCumulant:
        return hf.SpikedCumulant(dim, self.snr, latent=self.latent, rng=self.seed)
