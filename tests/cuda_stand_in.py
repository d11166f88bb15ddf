"""A stand-in for CuPy that holds the boundary between host and device, for machines without a GPU.

It refuses implicit conversion and mixing, returns 0-d arrays from reductions, and offers only names
that the real CuPy has. It checks the logic of the CUDA path. It is no evidence about any GPU.
"""

import contextlib
import importlib
import inspect
import sys
import types

import numpy as np
import pytest

import gpupca.backend
from gpupca.backend.cpu import CPU

state = types.SimpleNamespace(free=8 << 30, fail_above=None, synchronisations=0)


class OutOfMemoryError(MemoryError):
    pass


def unwrap(value, host_allowed=False):
    if isinstance(value, ndarray):
        return value._values
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError("a NumPy array was mixed with device arrays")
    if isinstance(value, list | tuple):
        return type(value)(unwrap(item, host_allowed) for item in value)
    return value


def wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        if state.fail_above and value.nbytes > state.fail_above and value.base is None:
            state.fail_above = None
            raise OutOfMemoryError
        return ndarray(np.asarray(value))
    return tuple(map(wrap, value)) if isinstance(value, tuple) else value


def lifted(function, real=None):
    def call(*arguments, **keywords):
        with contextlib.suppress(ValueError):
            if keywords and inspect.isfunction(real):
                inspect.signature(real).bind(*arguments, **keywords)
        plain = function(*unwrap(arguments), **{k: unwrap(v) for k, v in keywords.items()})
        return keywords["out"] if keywords.get("out") is not None else wrap(plain)

    return call


class ndarray:
    __array_ufunc__ = None
    __array_priority__ = 100
    __cuda_array_interface__ = None
    device = types.SimpleNamespace(id=0)

    def __init__(self, values):
        self._values = values

    def __array__(self, *arguments, **keywords):
        raise TypeError("implicit conversion to a NumPy array is not allowed")

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(REAL.ndarray, name):
            raise AttributeError(name)
        value = getattr(self._values, name)
        return lifted(value) if callable(value) else wrap(value)

    def __getitem__(self, index):
        return wrap(self._values[unwrap(index, host_allowed=True)])

    def __setitem__(self, index, value):
        self._values[unwrap(index, host_allowed=True)] = unwrap(value)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def get(self):
        state.synchronisations += 1
        return self._values.copy()

    def set(self, values, stream=None):
        assert values.flags.c_contiguous and values.dtype == self.dtype
        self._values[...] = values


def _operator(name):
    def method(self, *others):
        result = getattr(self._values, name)(*unwrap(others))
        return self if name.startswith("__i") and name != "__invert__" else wrap(result)

    return method


BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
OTHERS = ["neg", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne"]
for _name in [prefix + name for name in BINARY for prefix in ("", "r", "i")] + OTHERS:
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))
for _kind in (bool, int, float, complex):
    setattr(ndarray, f"__{_kind.__name__}__", lambda self, kind=_kind: kind(self.get()))


class Mirror(types.ModuleType):
    """NumPy's functions, under the names that the real module has too."""

    def __init__(self, real, host):
        super().__init__(real.__name__)
        self._real, self._host = real, host

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        real, host = getattr(self._real, name), getattr(self._host, name)
        if isinstance(host, types.ModuleType):
            return Mirror(real, host)
        return lifted(host, real) if callable(host) and not isinstance(host, type) else host


def checked(real, **members):
    for name in members:
        getattr(real, name)
    return types.SimpleNamespace(**members)


class Stream(contextlib.nullcontext):
    def __init__(self, non_blocking=False):
        super().__init__()

    def synchronize(self):
        state.synchronisations += 1


def _asarray(values, dtype=None, order=None, *, blocking=False):
    own = isinstance(values, ndarray)
    return wrap(np.array(unwrap(values, True), dtype, copy=None if own else True))


def _launch(name):
    """Kernels run as the CPU device does the same job. A real GPU tests their source."""

    def column_squares(values, rows, columns, row_step, column_step, runs, sums):
        assert (rows, columns) == values.shape and sums.shape == (runs, columns)
        sums[...] = 0
        sums[0] = CPU.column_squares(values)

    def solve_positive(packed, right, size, count, least):
        assert (size, count) == right.shape and least.dtype == right.dtype == packed.dtype
        CPU.solve_positive(packed, right)

    kernel = locals()[name.partition("<")[0]]
    return lambda grid, block, arguments: kernel(*unwrap(arguments))


def _syrk(trans, a, out, lower):
    assert trans == "N" and lower and a.flags.c_contiguous and out.flags.c_contiguous
    out[...] = wrap(np.tril(unwrap(a @ a.T)))


REAL = None


def install(monkeypatch):
    """Make `import cupy` give the stand-in, and the backend believe in it."""
    global REAL
    REAL = REAL or pytest.importorskip("cupy")
    real_extras = importlib.import_module("cupyx")
    vars(state).update(free=8 << 30, fail_above=None, synchronisations=0)

    def nothing(*arguments, **keywords):
        return contextlib.nullcontext()

    zero = {"free_bytes": int, "used_bytes": int, "get_limit": int}
    pool = checked(REAL.cuda.MemoryPool, malloc=None, free_all_blocks=nothing, **zero)
    cupy = Mirror(REAL, np)
    cupy.ndarray, cupy.asarray, cupy.asnumpy = ndarray, _asarray, CPU.get
    cupy.get_default_memory_pool = lambda: pool
    cupy.cublas = types.SimpleNamespace(syrk=_syrk)
    cupy.RawModule = lambda code, name_expressions: checked(REAL.RawModule, get_function=_launch)
    cupy.cuda = checked(
        REAL.cuda,
        Device=nothing,
        get_cublas_handle=int,
        MemoryPool=lambda: pool,
        Stream=Stream,
        get_current_stream=Stream,
        using_allocator=nothing,
        memory=checked(REAL.cuda.memory, OutOfMemoryError=OutOfMemoryError),
        runtime=checked(
            REAL.cuda.runtime,
            getDevice=int,
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda number: {"name": b"stand-in"},
            memGetInfo=lambda: (state.free, state.free),
        ),
    )
    # The real module needs cuBLAS itself in order to import.
    cupy.cuda.cublas = types.SimpleNamespace(getMathMode=int, setMathMode=nothing)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(
        sys.modules, "cupyx", checked(real_extras, empty_pinned=np.empty, errstate=nothing)
    )
    spec = importlib.util.find_spec("gpupca.backend.cuda")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setitem(sys.modules, "gpupca.backend.cuda", module)
    monkeypatch.setattr(gpupca.backend, "_cuda_problem", lambda: None)
    return cupy
