"""Numba's compiler, less the work that kernels do not need.

Numba has no public way to leave out these steps, so this extends its own classes.
"""

import gc
from collections.abc import Collection
from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.errors import TypingError

# They serve closures, `with`, array expressions and the like, which no kernel has.
_UNUSED = {
    "with_lifting",
    "inline_closure_likes",
    "make_function_op_code_to_jit_function",
    "inline_inlinables",
    "find_literally",
    "literal_unroll",
    "LiteralPropagation",
    "nopython_rewrites",
}


class KernelCompiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0].name() not in _UNUSED]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        state = self.state
        kind = _HelperLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = kind(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        was_collecting = gc.isenabled()
        gc.disable()  # It would search the same growing heap again and again.
        try:
            result = super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()
        returned = state.targetctx.data_model_manager[result.signature.return_type]
        if returned.contains_nrt_meminfo() and not state.flags.nrt:
            raise TypingError(f"{function.__name__} counts no references, so returns no array")
        return result


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Numba would build a pipeline for each mere declaration too."""
        defined = [each for each in module.functions if not each.is_declaration]
        if module.name != "wrapper":
            super()._optimize_functions(SimpleNamespace(functions=defined))

    def add_ir_module(self, module: Any) -> None:
        if module.name == "wrapper":  # It unpacks the arguments, once a call.
            for function in module.functions:
                if not function.is_declaration:
                    function.attributes.add("noinline")
                    function.attributes.add("optnone")
        super().add_ir_module(module)


class _HelperLibrary(_KernelLibrary):
    """A helper is optimised, and becomes machine code, only within the kernels that call it."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._shared_module = _with_linkage(self._final_module.clone(), Linkage.linkonce_odr)
        _with_linkage(self._final_module, Linkage.available_externally)
        super()._finalize_final_module()


def _with_linkage(module: Any, linkage: Linkage) -> Any:
    for function in module.functions:
        if not function.is_declaration:
            function.linkage = linkage
    return module


def share_compilations(callee: Any, read_only: Collection[int]) -> None:
    """Have kernels call one compilation for all constants, and for writable arrays if they can.

    The arrays at the positions `read_only` always count as that.
    """
    resolve = callee.get_call_template

    def get_call_template(args: Any, keywords: Any) -> Any:
        args = tuple(
            _fixed(kind) if index in read_only else types.unliteral(kind)
            for index, kind in enumerate(args)
        )
        fitting = (known for known in callee.signatures if all(map(_fits, args, known)))
        return resolve(next(fitting, args), keywords)

    callee.get_call_template = get_call_template


def _fixed(kind: Any) -> Any:
    return kind.copy(readonly=True) if isinstance(kind, types.Array) else kind


def _fits(given: Any, taken: Any) -> bool:
    return taken in (given, _fixed(given))
