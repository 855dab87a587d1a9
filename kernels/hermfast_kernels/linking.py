"""Compiling a helper only as far as its callers need. This rests on Numba's private classes.

Numba optimises every helper and makes machine code of it, and then does both again for each caller,
all the way up to the kernel. Only the kernel's code is ever run, so the rest is left out here,
which halves the wait for a first result.
"""

from collections.abc import Callable
from typing import Any

from llvmlite.binding import Linkage
from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_SKIPPED = ("_optimize_functions", "finalize", "_get_module_for_linking")
if not all(hasattr(JITCodeLibrary, name) for name in _SKIPPED):
    raise ImportError("Numba has changed the way in which it finishes a library")

# For closures, with blocks, literal_unroll and whole-array arithmetic, which no helper has.
_IDLE_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.NopythonRewrites,
    typed_passes.DumpParforDiagnostics,
)

_compiled: dict[tuple[Any, ...], Any] = {}


class _Unlisted:
    """A code generator that is not told of a helper's environment, since it holds no such code."""

    def __init__(self, codegen: Any) -> None:
        self._codegen = codegen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)

    def set_env(self, name: str, environment: Any) -> None:
        """The kernels raise only fixed errors, and so need none."""


class _LinkOnly(JITCodeLibrary):
    _shared_module: Any

    @property
    def codegen(self) -> _Unlisted:
        return _Unlisted(self._codegen)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        """Its callees are not linked in yet, or each would be copied again at every level."""
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        if self._shared_module is None:
            whole = self._own_module().clone()
            for callee in _callers_first(self)[1:]:
                is_helper = isinstance(callee, _LinkOnly)
                module = callee._own_module() if is_helper else callee._get_module_for_linking()
                whole.link_in(module, preserve=True)
            self._shared_module = whole
        return self._shared_module

    def _own_module(self) -> Any:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == Linkage.external:
                function.linkage = "linkonce_odr"  # as Numba does, so that unused copies go
        return self._final_module

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


def _callers_first(root: Any) -> list[Any]:
    """The linker takes only functions that are already called, so this order misses none."""
    callees_first: dict[Any, None] = {}

    def visit(library: Any) -> None:
        if library not in callees_first:
            for callee in library._linking_libraries if isinstance(library, _LinkOnly) else ():
                visit(callee)
            callees_first[library] = None

    visit(root)
    return list(reversed(callees_first))


class HelperCompiler(Compiler):
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in _IDLE_PASSES]
        return [pipeline]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """Once for each signature, where Numba would begin again for each sort of caller."""
        state = self.state
        key = function, tuple(state.args), state.flags.get_mangle_string()
        if key not in _compiled:
            state.library = _LinkOnly(state.targetctx.codegen(), function.__qualname__)
            _compiled[key] = super().compile_extra(function)
        return _compiled[key]._replace(metadata={})  # each dispatcher adds timings of its own
