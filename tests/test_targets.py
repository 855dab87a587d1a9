"""Processors other than this one."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest

from hermfast_kernels.cpu.intrinsics.simd import PANEL_BYTES

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for x86-64")

# The kernels whose layout depends most on the vector width, against their plain references.
AGAINST_REFERENCES = [
    "tests/test_key.py::test_stream_follows_its_definition",
    "tests/test_key.py::test_no_wrap_around",
    "tests/learners/test_network.py::test_kernels_match_the_reference",
    "tests/learners/test_network.py::test_any_share_of_active_units",
    "tests/learners/test_heads.py",
    "tests/learners/test_lockstep.py::test_two_classes_are_drawn_in_the_lanes",
    "tests/learners/test_spherical_sgd.py::test_the_chain_matches_the_reference",
    "tests/models/test_hermite_model.py::test_samples_follow_the_definition",
]
RUN = f"""
import sys, pytest
sys.path.append({str(ROOT)!r})
from hermfast_kernels.cpu.intrinsics.simd import PANEL_BYTES
tests = [{str(ROOT)!r} + "/" + name for name in {AGAINST_REFERENCES}]
status = pytest.main(["-q", "-p", "no:cacheprovider", *tests])
print(PANEL_BYTES, int(status))
"""


@pytest.mark.slow
@pytest.mark.release
def test_right_on_a_generic_x86_64(python):
    printed = python(RUN, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert printed.endswith("\n32 0"), printed


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.skipif(PANEL_BYTES == 128, reason="every other test runs at that width here")
def test_right_at_the_vector_width_of_avx_512(python, own_kernels):
    """The compiler splits such vectors to suit this processor."""
    simd = own_kernels / "cpu" / "intrinsics" / "simd.py"
    simd.write_text(simd.read_text().replace("PANEL_BYTES = _panel_bytes()", "PANEL_BYTES = 128"))
    printed = python(RUN)
    assert printed.endswith("\n128 0"), printed


@pytest.mark.parametrize("target", ["generic", "avx512", "neon"])
@pytest.mark.slow
@pytest.mark.release
def test_the_hot_loops_are_vectorised(target):
    command = [sys.executable, ROOT / "scripts/cpu_codegen.py", target]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
