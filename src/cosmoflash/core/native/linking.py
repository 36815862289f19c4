"""Optimise a kernel once, as a whole.

Numba optimises and assembles each function together with all that it calls, so the innermost ones go through LLVM a
dozen times. It has no option against that. This changes Numba for good, so only the compiling process may use it.
"""

from typing import Any

from numba.core import codegen, registry


def defer_inner_functions(outermost: str) -> None:
    """Leave every function as it was lowered, until it is linked into the one with this qualified name."""

    class Library(codegen.JITCodeLibrary):
        def _optimize_final_module(self) -> None:
            if self.name == outermost:
                super()._optimize_final_module()

        def _finalize_final_module(self) -> None:
            if self.name == outermost:
                super()._finalize_final_module()
            self._finalized = True

    generator: Any = registry.cpu_target.target_context.codegen()
    generator._library_class = Library
    generator.set_env = lambda *_: None  # the process that loads the code sets them
