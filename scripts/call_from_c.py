"""Hand a sampler to a C routine as a function pointer. Needs a C compiler: $CC, or cc."""

import ctypes
import os
import subprocess
import tempfile
from pathlib import Path

import hermfast as hf
from hermfast import embed

TILES, TILE = 1000, 1024


def main() -> None:
    model = hf.HermiteModel.from_moments(skewness=1, kurtosis=2, dim=1)
    sampler, result = embed.c_sampler(model, dtype=float, rng=0), ctypes.c_double()
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), f"{folder}/routine.so"
        subprocess.run(
            [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", source, "-o", library],
            check=True,
        )
        routine = ctypes.CDLL(library).third_moment
        if routine(ctypes.c_void_p(sampler.address), ctypes.c_int64(TILES), ctypes.byref(result)):
            raise RuntimeError("the sampler refused its arguments")
    print(f"third moment in C:      {result.value:.12f}")
    same_rows = model.sample(TILES * TILE, rng=0, dtype=float)
    print(f"third moment in Python: {(same_rows**3).mean():.12f}")


if __name__ == "__main__":
    main()
