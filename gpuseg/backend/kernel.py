"""Kernels and their signatures.

A kernel's declaration in its ``.cu`` file is its signature on both backends. A raw CUDA launch
checks nothing, so every argument is checked and converted against that declaration here.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeAlias

import numba
import numpy as np

from gpuseg.backend.array_types import HostArray
from gpuseg.backend.guards import Argument, Guard, guard
from gpuseg.backend.jit import jit, over_chunks
from gpuseg.backend.scalars import DTYPES, scalar_converter, struct_converter, struct_definition

BLOCK = 256  # Threads per block in every launch.
LANES = 16  # Float32 values in a SIMD value, and the threads that stand for them on CUDA.
WARP = 32  # Threads that run in step, on every NVIDIA GPU.
NONE = 2**31 - 1  # Above every pixel, node and edge number.

# A template parameter's name says which types it may stand for.
TEMPLATE_TYPES = {
    "Pixel": ("u8", "u16", "float", "double"),
    "Real": ("float", "double"),
    "Count": ("bool", "int"),
    "Value": ("u8", "u16", "int", "float", "double"),
    "Gray": ("u8", "u16", "float"),  # A matte or a trimap, beside other templates.
}

EmptyIfAbsent: TypeAlias = Annotated[HostArray, "empty if absent"]
"""Annotates a CPU body's flat parameter that gets an empty array for None, and so compiles once."""

_DECLARATION = re.compile(r"(?:template <([^>]*)>\s*)?__global__ void (\w+)\(([^)]*)\)")
_INCLUDE = re.compile(r'#include "(.+)"')
_NULL = np.uint64(0)  # The pointer to an absent array.
_PRELUDE = Path(__file__).with_name("prelude.cuh")
_PARAMETER = re.compile(r"(const )?(\w+)(\*)? (\w+)")


@dataclass(frozen=True)
class KernelParameter:
    name: str
    type: str
    is_array: bool
    is_const: bool


class _Plan(NamedTuple):
    """How to launch with arguments of certain types."""

    body: Any  # The CPU's loop over chunks, or the C++ name of the instantiation.
    guard: Guard


@dataclass(frozen=True)
class Kernel:
    """A CUDA body and, unless it belongs to a CUDA-only stage, its CPU body."""

    name: str
    file: CudaFile
    templates: tuple[str, ...]
    parameters: tuple[KernelParameter, ...]  # After the leading ``i64 count``.
    cpu: Callable[..., None] | None = None
    is_serial: bool = False
    threads_per_item: int = 1
    empties: dict[str, HostArray] = field(default_factory=dict, compare=False)  # By parameter.
    _plans: dict[type, list[_Plan]] = field(  # By the backend's array type.
        default_factory=lambda: defaultdict(list), init=False, repr=False, compare=False
    )

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    def in_order(self, arguments: Mapping[str, Any]) -> list[Any]:
        """Return the named `arguments` in the order of the declaration."""
        try:
            values = [arguments[name] for name in self.names]
        except KeyError as missing:
            raise TypeError(f"{self.name} needs the argument {missing}") from None
        if len(arguments) > len(values):
            extra = min(arguments.keys() - self.names)
            raise TypeError(f"{self.name} has no parameter {extra!r}")
        return values

    def instance(self, types: Sequence[str]) -> str:
        """Return the C++ name of the instantiation for these template arguments."""
        return f"{self.name}<{', '.join(types)}>" if types else self.name

    @property
    def instances(self) -> list[str]:
        """Every C++ name under which a launch can ask for this kernel."""
        choices = [TEMPLATE_TYPES[name] for name in self.templates]
        return [self.instance(types) for types in itertools.product(*choices)]

    def bind(self, arguments: Mapping[str, Any], array_type: type[Any]) -> tuple[Any, Any]:
        """Check `arguments`. Return the body that their types select, and them as it takes them.

        `array_type` is the backend's, and None stands for an absent array.
        """
        try:
            for body, check in self._plans[array_type]:
                if (values := check(arguments)) is not None:
                    return body, values
        except KeyError:
            pass  # The next line names the missing argument.
        plan = self._plan(self.in_order(arguments), array_type)
        self._plans[array_type].append(plan)
        return plan.body, plan.guard(arguments)

    def _plan(self, args: list[Any], array_type: type) -> _Plan:
        pairs = dict(enumerate(zip(self.parameters, args, strict=True)))
        arrays = [i for i, (each, value) in pairs.items() if each.is_array and value is not None]
        chosen: dict[str, str] = {}
        for index in arrays:
            self._check_array(*pairs[index], array_type, chosen)
        is_cuda = array_type is not np.ndarray
        converters = {
            index: self._converter(each, chosen.get(each.type, each.type), value, is_cuda)
            for index, (each, value) in pairs.items()
            if index not in arrays
        }
        described = [
            Argument(each.name, value, converters.get(index), not each.is_const)
            for index, (each, value) in pairs.items()
        ]
        if is_cuda:
            body = self.instance([chosen[name] for name in self.templates])
        else:
            body = self._compile(
                [converters[i](arg) if i in converters else arg for i, arg in enumerate(args)]
            )
        return _Plan(body, guard(described, array_type))

    def _compile(self, values: list[Any]) -> Any:
        if self.cpu is None:
            raise TypeError(f"{self.name} has no CPU body")
        kinds = []
        for parameter, kind in zip(self.parameters, map(numba.typeof, values), strict=True):
            # Numba then rejects writes, and compiles once for read-only and writable input.
            is_array = isinstance(kind, numba.types.Array)
            kinds.append(kind.copy(readonly=parameter.is_const) if is_array else kind)
        return self._loop.compile((numba.int64[::1], numba.int64, numba.types.Tuple(kinds)))

    @cached_property
    def _loop(self) -> Any:
        return over_chunks(self.cpu.py_func)  # type: ignore[union-attr]

    def _check_array(
        self, parameter: KernelParameter, array: Any, array_type: type, chosen: dict[str, str]
    ) -> None:
        where = f"{self.name}: {parameter.name}"
        if not isinstance(array, array_type):
            raise TypeError(f"{where} must be an array of this backend, not {type(array)}")
        checked: Any = array
        if not checked.flags.c_contiguous:
            raise TypeError(f"{where} must be contiguous")
        if array_type is np.ndarray and not (parameter.is_const or checked.flags.writeable):
            raise TypeError(f"{where} must be writable")
        declared = chosen.get(parameter.type, parameter.type)
        allowed = TEMPLATE_TYPES.get(declared, (declared,))
        for name in allowed:
            if DTYPES[name] == checked.dtype:
                chosen[parameter.type] = name
                return
        raise TypeError(f"{where} must hold {' or '.join(allowed)}, not {checked.dtype}")

    def _converter(
        self, parameter: KernelParameter, declared: str, value: Any, is_cuda: bool
    ) -> Any:
        if parameter.is_array:
            absent = _NULL if is_cuda else self.empties.get(parameter.name)
            return lambda _: absent
        where = f"{self.name}: {parameter.name}"
        if declared in DTYPES:
            return scalar_converter(where, value, DTYPES[declared])
        struct: Any = self.file.structs.get(declared)
        if struct is None:
            raise TypeError(f"{where} is a {declared}, which its CudaFile was not given")
        if not isinstance(value, struct):
            raise TypeError(f"{where} must be {declared}, not {type(value)}")
        return struct_converter(struct, is_cuda)


class CudaFile:
    """The kernels of the ``.cu`` file that shares its name with a Python module.

    The file and its headers see each of `constants` as an int or a float of that name. Each of
    `shared` is a NamedTuple of scalars, which they see as a struct, or a table of constants, of
    which they see those that they mention.
    """

    def __init__(
        self, module_file: str | Path, /, *shared: type | Mapping[str, float], **constants: float
    ) -> None:
        self.path = Path(module_file).with_suffix(".cu")
        self.structs = {each.__name__: each for each in shared if isinstance(each, type)}
        self.constants = {"BLOCK": BLOCK, "LANES": LANES, "WARP": WARP, "NONE": NONE} | constants
        for table in (each for each in shared if not isinstance(each, type)):
            words = set(re.findall(r"\w+", re.sub("//.*", "", self._with_headers())))
            self.constants |= {name: value for name, value in table.items() if name in words}
        self.kernels = {
            name: Kernel(name, self, tuple(re.findall(r"typename (\w+)", templates)), _parse(rest))
            for templates, name, rest in _DECLARATION.findall(self.path.read_text("utf-8"))
        }

    @cached_property
    def source(self) -> str:
        """The text to compile: constants, the prelude, structs, headers and the file."""
        definitions = (_definition(name, value) for name, value in self.constants.items())
        return "".join(definitions) + self._with_headers()

    def _with_headers(self) -> str:
        structs = "".join(map(struct_definition, self.structs.values()))
        return _expand(_PRELUDE, set()) + structs + _expand(self.path, set())

    @property
    def instances(self) -> list[str]:
        return [name for kernel in self.kernels.values() for name in kernel.instances]

    def __getitem__(self, name: str) -> Kernel:
        return self.kernels[name]

    def cpu_impl(self, body: Callable[..., None]) -> Kernel:
        """Decorate the CPU body of the kernel of the same name.

        It takes ``start, stop`` where the CUDA body takes ``count``, then the same parameters.
        """
        kernel = self[body.__name__]
        names = body.__code__.co_varnames[2 : body.__code__.co_argcount]
        if names != kernel.names:
            raise TypeError(f"{kernel.name} has other parameters in {self.path.name}")
        empties = {
            parameter.name: np.empty(0, DTYPES[parameter.type])
            for parameter in kernel.parameters
            if body.__annotations__.get(parameter.name) == EmptyIfAbsent
        }
        read_only = {2 + i for i, parameter in enumerate(kernel.parameters) if parameter.is_const}
        return replace(kernel, cpu=jit(body, read_only), empties=empties)

    def serial_cpu_impl(self, body: Callable[..., None]) -> Kernel:
        """As `cpu_impl`, for items that write to shared places: the CPU runs them in order."""
        return replace(self.cpu_impl(body), is_serial=True)

    def simd_cpu_impl(self, body: Callable[..., None]) -> Kernel:
        """As `cpu_impl`, for items that are one `Lanes` value on the CPU and 16 threads on CUDA."""
        return replace(self.cpu_impl(body), threads_per_item=LANES)

    def block_cpu_impl(self, body: Callable[..., None]) -> Kernel:
        """As `cpu_impl`, for items that each take a whole block of threads on CUDA."""
        return replace(self.cpu_impl(body), threads_per_item=BLOCK)


def constants_in(names: Mapping[str, Any]) -> dict[str, float]:
    """Return the public numeric constants among a module's ``vars()``, as a table to share."""
    return {
        name: value
        for name, value in names.items()
        if name.isupper() and name[0] != "_" and isinstance(value, int | float)
    }


def _expand(path: Path, seen: set[Path]) -> str:
    """Return a file's text, after that of the headers it includes which are not yet `seen`."""
    if path in seen:
        return ""
    seen.add(path)
    text = path.read_text("utf-8")
    headers = (_expand((path.parent / name).resolve(), seen) for name in _INCLUDE.findall(text))
    return "".join(headers) + f'#line 1 "{path.name}"\n' + _INCLUDE.sub("", text)


def _definition(name: str, value: float) -> str:
    if isinstance(value, int):
        return f"constexpr int {name} = {value:d};\n"
    return f"constexpr float {name} = {float(np.float32(value))!r}f;\n"


def _parse(declarations: str) -> tuple[KernelParameter, ...]:
    parameters = []
    for declaration in declarations.split(",")[1:]:
        match = _PARAMETER.fullmatch(declaration.strip())
        if match is None:
            raise TypeError(f"kernel parameter {declaration!r} is not '[const] type[*] name'")
        const, type_name, star, name = match.groups()
        parameters.append(KernelParameter(name, type_name, bool(star), bool(const)))
    return tuple(parameters)
