"""Runs CUDA source on the CPU, one thread after another, by compiling it with g++.

That serves kernels whose threads share nothing: no shared memory, barriers or warp functions.
"""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from tests.cuda_rules import BrokenRule

PRELUDE = r"""
#include <math.h>
#include <type_traits>
#include <utility>
#define __global__
#define __device__
struct Index { unsigned x; };
static thread_local Index gridDim, blockDim, blockIdx, threadIdx;

// Each parameter as three letters: its kind and size as in NumPy, and how it is passed.
template <typename P> void describe(char*& text) {
    using T = std::remove_cv_t<std::remove_pointer_t<P>>;
    *text++ = std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u';
    *text++ = '0' + sizeof(T);
    *text++ = !std::is_pointer_v<P> ? 'v' : std::is_const_v<std::remove_pointer_t<P>> ? 'r' : 'w';
}
template <typename... P> void signature(void (*)(P...), char* text) { (describe<P>(text), ...); }

template <typename... P, size_t... I>
void call(void (*kernel)(P...), void** values, std::index_sequence<I...>) {
    kernel(*static_cast<P*>(values[I])...);
}
template <typename... P>
void launch(void (*kernel)(P...), unsigned blocks, unsigned threads, void** values) {
    gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
            call(kernel, values, std::index_sequence_for<P...>());
}
"""
ENTRIES = """
extern "C" void signature_{0}(char* text) {{ signature({1}, text); }}
extern "C" void launch_{0}(unsigned b, unsigned t, void** v) {{ launch({1}, b, t, v); }}
"""
MOST_THREADS = 1024


class Kernel:
    def __init__(self, library, number):
        text = ctypes.create_string_buffer(256)
        library[f"signature_{number}"](text)
        letters = text.value.decode()
        self.parameters = [letters[start : start + 3] for start in range(0, len(letters), 3)]
        self._launch = library[f"launch_{number}"]

    def __call__(self, grid, block, arguments):
        """Arrays are passed by address and scalars by their bytes, which a GPU takes unchecked."""
        given = [f"{a.dtype.str[1:]}{'*' * isinstance(a, np.ndarray)}" for a in arguments]
        wanted = [parameter[:2] + "*" * (parameter[2] != "v") for parameter in self.parameters]
        if given != wanted:
            raise BrokenRule(f"the kernel takes {wanted}, not {given}")
        (blocks,), (threads,) = grid, block
        if not blocks or not 0 < threads <= MOST_THREADS:
            raise BrokenRule(f"no GPU launches {blocks} blocks of {threads} threads")
        values = [np.array(a.ctypes.data if isinstance(a, np.ndarray) else a) for a in arguments]
        addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        self._launch(blocks, threads, addresses)


@cache
def compiled(source, names):
    """The kernels by name."""
    entries = "".join(ENTRIES.format(number, name) for number, name in enumerate(names))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernels.so"
        command = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-x", "c++", "-", "-o", path]
        subprocess.run(command, input=PRELUDE + source + entries, text=True, check=True)
        library = ctypes.CDLL(str(path))
    return {name: Kernel(library, number) for number, name in enumerate(names)}
