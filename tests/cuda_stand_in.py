"""A stand-in for CuPy, for machines without a GPU.

It refuses implicit conversion and mixing, returns 0-d arrays from reductions, and offers only names
that the real CuPy has. It follows `cuda_rules` for TF32, streams, memory and several GPUs, and runs
kernels from their own source. It checks the logic of the CUDA path, and is no evidence about a GPU.
"""

import importlib
import inspect
import shutil
import sys
import types
import weakref
from functools import cache

import numpy as np
import pytest
import scipy.sparse

import gpupca.backend
from gpupca.backend import driver
from gpupca.backend.cpu import CPU
from tests import cuda_kernels
from tests import cuda_rules as rules
from tests.cuda_rules import READ, WRITE, BrokenRule, state

PRODUCTS = {"matmul", "dot", "tensordot", "inner", "einsum", "__matmul__", "__rmatmul__"}
WRITE_THEIR_FIRST = {"copyto", "fill", "fill_diagonal", "put", "putmask", "place"}
USE_CUPY = ["gpupca.backend.cuda_memory", "gpupca.backend.cuda"]
"""The modules that are loaded anew on the stand-in, each after those that it imports."""
REAL = None
_buffers = weakref.WeakValueDictionary()


def unwrap(value, found, host_allowed=False):
    """NumPy's arrays in place of the device's, which are added to `found`."""
    if isinstance(value, ndarray):
        found.append(value)
        return value._values
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError("a NumPy array was mixed with device arrays")
    if isinstance(value, list | tuple):
        return type(value)(unwrap(item, found, host_allowed) for item in value)
    return value


def wrap(value, made):
    """Device arrays in place of NumPy's. Those that are not views are added to `made`."""
    if isinstance(value, tuple):
        return tuple(wrap(item, made) for item in value)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    owner = value = np.asarray(value)
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if (buffer := _buffers.get(id(owner))) is not None:
        return ndarray(value, buffer)
    buffer = _buffers[id(owner)] = rules.Buffer(owner)
    made.append(ndarray(value, buffer))
    return made[-1]


def queue(read=(), written=()):
    """Note work on the current stream."""
    stream = rules.current_stream()
    for array in read:
        array._use(READ, stream)
    for array in written:
        array._use(WRITE, stream)


def apply(name, function, arguments, keywords):
    """Call one of NumPy's functions as CuPy would its own."""
    read, written, made = [], [], []
    in_place = name in WRITE_THEIR_FIRST or name in IN_PLACE
    plain = [unwrap(a, written if in_place and not i else read) for i, a in enumerate(arguments)]
    named = {k: unwrap(v, written if k == "out" else read) for k, v in keywords.items()}
    if name in PRODUCTS:
        plain = rules.as_multiplied(plain)
    result = wrap(function(*plain, **named), made)
    if name.startswith("empty") or name in ("from_dlpack", "may_share_memory"):
        return result
    # Making a view queues nothing.
    if made or written:
        queue(read, written + made)
    return written[0] if written and result is not None else result


def lifted(name, function, real=None):
    def call(*arguments, **keywords):
        if keywords and (signature := _signature(real)):
            signature.bind(*arguments, **keywords)
        try:
            return apply(name, function, arguments, keywords)
        except np.linalg.LinAlgError:
            if state.thread.linalg != "raise":
                raise BrokenRule(f"{name} returns garbage outside cupyx.errstate") from None
            raise

    return call


@cache
def _signature(real):
    return inspect.signature(real) if inspect.isfunction(real) else None


class ndarray:
    __array_ufunc__ = None
    __array_priority__ = 100
    __cuda_array_interface__ = None

    def __init__(self, values, buffer):
        self._values, self._buffer, self.device = values, buffer, buffer.card
        self.shape, self.dtype = values.shape, values.dtype

    def __array__(self, *arguments, **keywords):
        raise TypeError("implicit conversion to a NumPy array is not allowed")

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(REAL.ndarray, name):
            raise AttributeError(name)
        value = getattr(self._values, name)
        if not callable(value):
            return wrap(value, [])
        if name in ("item", "tolist"):
            return getattr(self.get(), name)
        method = lifted(name, getattr(np.ndarray, name))
        return lambda *arguments, **keywords: method(self, *arguments, **keywords)

    def __getitem__(self, index):
        read, made = [], []
        index = _as_view(unwrap(index, read, host_allowed=True))
        result = wrap(self._values[index], made)
        if made:
            queue(read, made)
            self._use(READ, rules.current_stream(), index)
        return result

    def __setitem__(self, index, value):
        read = []
        index = _as_view(unwrap(index, read, host_allowed=True))
        self._values[index] = unwrap(value, read)
        queue(read)
        written = self
        if not any(isinstance(part, np.ndarray | list) for part in index):
            written, index = ndarray(self._values[index], self._buffer), ...
        written._use(WRITE, rules.current_stream(), index)

    def _use(self, kind, stream, index=...):
        # As between GPUs that have no peer access.
        if self.device is not stream.card:
            raise BrokenRule(f"GPU {stream.card.id} used an array on GPU {self.device.id}")
        self._buffer.use(self._values, kind, stream, index)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def get(self):
        with rules.device(self.device.id):
            queue([self])
            rules.current_stream().synchronize()
        return self._values.copy()

    def set(self, values, stream=None):
        assert isinstance(values, np.ndarray) and self.flags.forc
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        with stream or rules.current_stream():
            queue(written=[self])
            rules.copy_from_host(values, rules.current_stream())
        self._values[...] = values


def _as_view(index):
    """With an ellipsis NumPy gives a view of a single element, as CuPy always does."""
    index = index if isinstance(index, tuple) else (index,)
    return index if any(part is ... for part in index) else (*index, ...)


def _operator(name):
    return lambda *operands: apply(name, getattr(np.ndarray, name), operands, {})


BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
BINARY += ["lshift", "rshift"]
OTHERS = ["neg", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne"]
IN_PLACE = {f"__i{name}__" for name in BINARY}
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
        real, member = getattr(self._real, name), getattr(self._host, name)
        if isinstance(member, types.ModuleType):
            member = Mirror(real, member)
        elif callable(member) and not isinstance(member, type):
            member = lifted(name, member, real)
        setattr(self, name, member)
        return member


def checked(real, **members):
    for name in members:
        getattr(real, name)
    return types.SimpleNamespace(**members)


def _asarray(values, dtype=None, order=None, *, blocking=False):
    stream, read, made = rules.current_stream(), [], []
    here = isinstance(values, ndarray) and values.device is stream.card
    plain = unwrap(values, read, host_allowed=True)
    result = wrap(np.array(plain, dtype, copy=None if here else True, order=order or "K"), made)
    if made:
        queue(written=made)
        # A copy from another GPU is allowed, and does not wait for that GPU's work.
        for array in read:
            array._buffer.use(array._values, READ, stream)
    if not read and result.ndim:
        state.pinned_pool.malloc(result.nbytes)
    if not read and blocking:
        stream.synchronize()
    return result


def _empty_pinned(shape, dtype=float):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, state.pinned_pool.malloc(size))


class RawModule:
    def __init__(self, code, name_expressions):
        self._kernels = cuda_kernels.compiled(code, tuple(name_expressions))

    def get_function(self, name):
        kernel = self._kernels[name]

        def launch(grid, block, arguments):
            pairs = list(zip(arguments, kernel.parameters, strict=True))
            arrays = [(a, parameter[2]) for a, parameter in pairs if isinstance(a, ndarray)]
            queue([a for a, use in arrays if use == "r"], [a for a, use in arrays if use == "w"])
            kernel(grid, block, unwrap(arguments, []))

        return launch


class SparseMatrix:
    """The little of `cupyx.scipy.sparse` that the backend uses, with SciPy's arithmetic."""

    has_canonical_format = False

    def __init__(self, matrix, arrays):
        self._matrix, self._arrays = matrix, arrays
        self.shape, self.nnz = matrix.shape, matrix.nnz

    @classmethod
    def of(cls, arrays, shape):
        matrix = scipy.sparse.csr_array(unwrap(arrays, []), shape)
        assert matrix.has_canonical_format and arrays[0].dtype.char in "fdFD"
        return cls(matrix, arrays)

    @property
    def T(self):
        return SparseMatrix(self._matrix.T, self._arrays)

    def __getitem__(self, rows):
        return SparseMatrix(self._matrix[rows], self._arrays)

    def __matmul__(self, dense):
        # cuSPARSE's results are in Fortran's order.
        return self._apply(lambda values: np.asfortranarray(self._matrix @ values), dense)

    def toarray(self):
        return self._apply(self._matrix.toarray)

    def _apply(self, function, *operands):
        queue(self._arrays)
        return apply("sparse", function, operands, {})


def _syrk(trans, a, out, lower):
    assert trans == "N" and lower and a.flags.c_contiguous and out.flags.c_contiguous
    queue([a], [out])
    left, right = rules.as_multiplied([a._values, a._values.T], by_compute_type=False)
    out._values[...] = np.tril(left @ right)


def _cuda():
    runtime = checked(
        REAL.cuda.runtime,
        CUDARuntimeError=rules.CUDARuntimeError,
        deviceSynchronize=lambda: rules.current_card().synchronize(),
        driverGetVersion=lambda: 13000,
        getDevice=rules.get_device,
        getDeviceCount=lambda: len(state.cards),
        getDeviceProperties=lambda number: {"name": b"stand-in"},
        hostAllocPortable=REAL.cuda.runtime.hostAllocPortable,
        memGetInfo=lambda: (rules.current_card().free, rules.current_card().total),
        runtimeGetVersion=lambda: 13000,
        setDevice=rules.set_device,
    )
    cuda = checked(
        REAL.cuda,
        Device=rules.device,
        MemoryPointer=lambda memory, offset: memory,
        MemoryPool=rules.MemoryPool,
        PinnedMemory=rules.PinnedMemory,
        PinnedMemoryPointer=rules.pinned_pointer,
        Stream=rules.Stream,
        UnownedMemory=rules.unowned_memory,
        get_allocator=rules.get_allocator,
        get_cublas_handle=rules.cublas_handle,
        get_current_stream=rules.current_stream,
        memory=checked(REAL.cuda.memory, OutOfMemoryError=rules.OutOfMemoryError),
        runtime=runtime,
        set_allocator=lambda allocator: setattr(state, "allocator", allocator),
        using_allocator=lambda allocator: rules.in_this_thread(allocator=allocator),
    )
    # The real module needs cuBLAS itself in order to import.
    cuda.cublas = types.SimpleNamespace(
        getMathMode=lambda handle: handle.mode,
        setMathMode=lambda handle, mode: setattr(handle, "mode", mode),
    )
    return cuda


@cache
def _code(name):
    spec = importlib.util.find_spec(name)
    return spec, spec.loader.get_code(name)


def install(monkeypatch):
    """Make `import cupy` give the stand-in, with two idle GPUs, and the backend believe in it."""
    global REAL
    REAL = REAL or pytest.importorskip("cupy")
    if not shutil.which("g++"):
        pytest.skip("the stand-in needs g++ to run the kernels")
    real_extras = importlib.import_module("cupyx")
    rules.reset()

    cupy = Mirror(REAL, np)
    cupy.__version__ = REAL.__version__
    cupy.ndarray, cupy.asarray, cupy.asnumpy = ndarray, _asarray, CPU.get
    cupy.cuda, cupy.RawModule = _cuda(), RawModule
    cupy.cublas = types.SimpleNamespace(syrk=_syrk)
    cupy.get_default_memory_pool = lambda: state.default_pool
    cupy.get_default_pinned_memory_pool = lambda: state.pinned_pool
    cupy._core = checked(
        REAL._core, get_compute_type=rules.get_compute_type, set_compute_type=rules.set_compute_type
    )
    cupyx = checked(real_extras, empty_pinned=_empty_pinned, errstate=rules.in_this_thread)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupyx", cupyx)
    sparse = types.SimpleNamespace(csr_matrix=SparseMatrix.of, issparse=lambda _: False)
    monkeypatch.setitem(sys.modules, "cupyx.scipy.sparse", sparse)
    for name in USE_CUPY:
        spec, code = _code(name)
        module = importlib.util.module_from_spec(spec)
        exec(code, vars(module))
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(gpupca.backend, "_cuda_problem", lambda: None)
    monkeypatch.setattr(driver, "has_context", lambda number: state.cards[number].has_context)
    return cupy
