"""Compile the hot kernels for a processor that need not be this one, and count its vector code.

Usage: python scripts/cpu_codegen.py generic|avx512|neon. Nothing is run. For each kernel it prints
the number of packed instructions of each sort, and fails if a sort is missing.
"""

import os
import re
import sys
import tempfile
from typing import Any

# target → Numba's settings, and a pattern for each sort of instruction
TARGETS = {
    "generic": (
        {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
        {"multiply": r"\bmulps\b", "philox": r"\bpmuludq\b", "divide": r"\bdivps\b"},
    ),
    "avx512": (
        {
            "NUMBA_CPU_NAME": "skylake-avx512",
            "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+avx512f,+avx512dq,+avx512bw,+avx512vl",
        },
        {
            "multiply": r"vfn?m(add|sub)\d+ps.*zmm",
            "philox": r"vpmuludq.*zmm",
            "divide": r"vdivps.*[yz]mm",
        },
    ),
    # Numba targets only the host's architecture, so it leaves the vectorising to ``for_neon``.
    "neon": (
        {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "+avx", "NUMBA_OPT": "0"},
        {
            "multiply": r"fml[as]\s+v\d+\.4s",
            "philox": r"umull2?\s+v\d+\.2d",
            "divide": r"fdiv\s+v\d+\.4s",
        },
    ),
}
# Division marks the loops left to the compiler: Box–Muller's logarithm, and erf and tanh.
NEEDS = {"sample_units": ("philox", "multiply", "divide"), "sgd": ("multiply", "divide")}


def for_neon(code: str) -> str:
    """Optimise and assemble LLVM's text for 64-bit Arm."""
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(opt=3)
    module = llvm.parse_assembly(code)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    return machine.emit_assembly(module)


def example_calls() -> dict[Any, tuple[Any, ...]]:
    """Arguments for each kernel. A ``TwoLayerNet`` would run one, for the wrong processor."""
    import numpy as np

    from hermfast_kernels.cpu import network, sgd
    from hermfast_kernels.cpu.heads.two_layer import OneOutput
    from hermfast_kernels.cpu.sampling import fused as sampling
    from hermfast_kernels.scalar.activations import Erf
    from hermfast_kernels.scalar.losses import Squared
    from hermfast_kernels.scalar.optimisers import Plain
    from hermfast_kernels.scalar.training import Training

    x = np.zeros((64, 64), np.float32)
    y = np.zeros(64, np.float32)
    net = network.pack_network([x, y, y, y[:1]], OneOutput(Erf(), 1.0))
    training = Training(
        loss=Squared(),
        rule=Plain(),
        rates=(0.1, 0.1, 0.1, 0.1),
        decays=(0.0, 0.0, 0.0, 0.0),
        spherical=False,
        batch_size=1,
        steps_before=0,
    )
    state = sgd.fresh_state(net, training)
    work = sgd.workspace(net, training)
    return {
        sampling.sample_units: (x, (0, 0, 0, 0), 0, x, np.zeros(0, bool)),
        sgd.sgd: (net, state, x, y, training, np.ones((1, 4)), work),
    }


def assembly(target: str) -> dict[str, str]:
    import numba

    from hermfast_kernels.cpu.intrinsics import denormals

    denormals._X86 = target != "neon"
    found = {}
    for kernel, arguments in example_calls().items():
        kernel.compile(signature := tuple(map(numba.typeof, arguments)))
        neon = target == "neon"
        text = for_neon(kernel.inspect_llvm(signature)) if neon else kernel.inspect_asm(signature)
        found[kernel.__name__] = text
    return found


def main(target: str) -> int:
    settings, patterns = TARGETS[target]
    with tempfile.TemporaryDirectory() as cache:  # cached code cannot be inspected
        os.environ |= settings | {"NUMBA_CACHE_DIR": cache}
        texts = assembly(target)
    counts = {
        (name, sort): len(re.findall(patterns[sort], texts[name]))
        for name, sorts in NEEDS.items()
        for sort in sorts
    }
    for (name, sort), count in counts.items():
        print(f"{target:<8}{name:<14}{sort:<10}{count}")
    return 0 if all(counts.values()) else 1


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in TARGETS:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1]))
