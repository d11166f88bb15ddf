"""The machine behind the CuPy stand-in: its GPUs, contexts, streams, memory and TF32 settings.

Where a real card would now and then give a wrong number, this raises `BrokenRule` every time.
"""

import contextlib
import ctypes
import os
import threading
import types
import weakref

import numpy as np

FULL_COMPUTE_TYPE, TF32_COMPUTE_TYPE, TF32_MATH = 1, 7, 3
READ, WRITE = "read", "write"

state = types.SimpleNamespace()
"""What tests look at and change. `reset` lists it."""
_lock = threading.RLock()


class BrokenRule(AssertionError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


def reset(gpus=2, size=8 << 30):
    vars(state).update(
        cards=[Card(number, size) for number in range(gpus)],
        process=os.getpid(),
        thread=_ThreadState(),
        synchronisations=0,
        compute_type=None,
        rounded_products=0,
        pinned={},  # Each live block of pinned memory, by its address.
        most_pinned=0,
        pinned_pool=PinnedPool(),
        default_pool=MemoryPool(),
    )
    state.allocator = state.default_pool.malloc


class _ThreadState(threading.local):
    def __init__(self):
        self.gpu, self.allocator, self.linalg = 0, None, "ignore"
        self.streams, self.handles = {}, {}


@contextlib.contextmanager
def in_this_thread(**settings):
    thread = state.thread
    before = {name: getattr(thread, name) for name in settings}
    vars(thread).update(settings)
    try:
        yield
    finally:
        vars(thread).update(before)


# GPUs and contexts


class Card:
    def __init__(self, number, size):
        self.id, self.total, self.free = number, size, size
        self.has_context = False
        self.busy = False  # Another process has it in exclusive mode.
        self.streams = weakref.WeakSet()
        self.null_stream = Stream(card=self)

    def take(self, size):
        with _lock:
            if size > self.free:
                raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
            self.free -= size

    def give_back(self, size):
        with _lock:
            self.free += size

    def synchronize(self):
        with _lock:
            streams = list(self.streams)
        for stream in streams:
            stream.synchronize()


def current_card():
    """Any use of a GPU leaves a context on it."""
    card = state.cards[state.thread.gpu]
    if card.busy:
        raise CUDARuntimeError("cudaErrorDevicesUnavailable: the device is busy or unavailable")
    card.has_context = True
    return card


def get_device():
    if os.getpid() != state.process:
        raise CUDARuntimeError("cudaErrorInitializationError: CUDA does not survive a fork")
    return state.thread.gpu


def set_device(number):
    """Since CUDA 12, this alone makes the context."""
    with in_this_thread(gpu=number):
        current_card()
    state.thread.gpu = number


@contextlib.contextmanager
def device(number):
    before = get_device()
    set_device(number)
    try:
        yield
    finally:
        set_device(before)


# Streams


class Stream:
    """Work is pending from when it is queued until its stream is synchronised."""

    def __init__(self, non_blocking=False, card=None):
        self.card, self.non_blocking = card or current_card(), non_blocking
        self.finished = 0  # How often it has been synchronised.
        self.copies = []  # Pinned bytes that it still reads, and what they were.
        with _lock:
            self.card.streams.add(self)

    def __enter__(self):
        if self.card is not current_card():
            raise BrokenRule("this stream belongs to another GPU")
        state.thread.streams.setdefault(self.card.id, []).append(self)
        return self

    def __exit__(self, *failure):
        state.thread.streams[self.card.id].pop()

    def synchronize(self):
        with _lock:
            state.synchronisations += 1
            self.finished += 1
            copies, self.copies = self.copies, []
        if any(source != sent for source, sent in copies):
            raise BrokenRule("pinned memory was refilled while it was being copied")

    def follows(self, other):
        """The null stream and the blocking streams of its GPU wait for one another."""
        blocking = not (self.non_blocking or other.non_blocking) and self.card is other.card
        return self is other or (blocking and self.card.null_stream in (self, other))


def current_stream():
    card = current_card()
    entered = state.thread.streams.get(card.id)
    return entered[-1] if entered else card.null_stream


# Memory on a GPU


class Block:
    """What an allocator returns. As in some versions of CuPy, it does not keep its pool alive."""

    ptr = 0

    def __init__(self, pool, card, size):
        self.pool, self.card, self.size, self.device_id = pool.reference, card, size, card.id

    def __del__(self):
        if pool := self.pool():
            with _lock:
                pool.used[self.card] -= self.size


class MemoryPool:
    """Keeps what it has taken from the driver until `free_all_blocks`, or until it dies."""

    def __init__(self):
        self.used, self.taken, self.limit = {}, {}, 0
        # The collector would clear a weak reference that only garbage holds.
        self.reference = weakref.ref(self)

    def malloc(self, size):
        card = current_card()
        with _lock:
            if (lacking := size - self.free_bytes()) > 0:
                card.take(lacking)
                self.taken[card] = self.taken.get(card, 0) + lacking
            self.used[card] = self.used.get(card, 0) + size
        return Block(self, card, size)

    def used_bytes(self):
        return self.used.get(current_card(), 0)

    def total_bytes(self):
        return self.taken.get(current_card(), 0)

    def free_bytes(self):
        return self.total_bytes() - self.used_bytes()

    def get_limit(self):
        return self.limit

    def free_all_blocks(self):
        with _lock:
            current_card().give_back(self.free_bytes())
            self.taken[current_card()] = self.used_bytes()

    def __del__(self):
        for card, size in self.taken.items():
            card.give_back(size)


def unowned_memory(ptr, size, owner, device_id):
    """Memory that lives as long as its owner: a block, or a tuple with one."""
    owners = owner if isinstance(owner, tuple) else (owner,)
    (block,) = (item for item in owners if isinstance(item, Block))
    assert size <= block.size and device_id == block.device_id
    return types.SimpleNamespace(pool=block.pool, card=block.card, owner=owner)


def get_allocator():
    return state.thread.allocator or state.allocator


class Buffer:
    """One allocation, which an array shares with its views, and the work pending on it."""

    def __init__(self, values):
        self.values, self.block = values, get_allocator()(values.nbytes)
        self.card, self.pending = self.block.card, {}

    def use(self, view, kind, stream, index=...):
        """`stream` is to read or write `view[index]`."""
        if self.block.pool() is None:
            raise BrokenRule("this array's memory was freed with its pool")
        with _lock:
            for other, (finished, uses) in self.pending.items():
                if finished == other.finished and not stream.follows(other):
                    self._check_apart(view, kind, index, uses)
            if self.pending.get(stream, (None,))[0] != stream.finished:
                self.pending[stream] = stream.finished, []
            self.pending[stream][1].append((view, kind, index))

    def _check_apart(self, view, kind, index, uses):
        for earlier, earlier_kind, earlier_index in uses:
            if WRITE in (kind, earlier_kind) and np.shares_memory(view, earlier):
                touched = np.zeros(self.values.nbytes, bool)
                self._like(view, touched)[index] = True
                if self._like(earlier, touched)[earlier_index].any():
                    raise BrokenRule(f"a {kind} races with a {earlier_kind} on another stream")

    def _like(self, view, flags):
        """Of one flag for each byte of the buffer, those at which the view's elements start."""
        start = view.ctypes.data - self.values.ctypes.data
        return np.ndarray(view.shape, bool, flags, start, view.strides)


# Pinned memory on the host


class PinnedMemory:
    def __init__(self, size, flags=0):
        current_card()
        self.size, self.bytes = size, bytearray(size)
        self.ptr, self._live = np.frombuffer(self.bytes, np.uint8).ctypes.data, state.pinned
        self._live[self.ptr] = self.bytes
        state.most_pinned = max(state.most_pinned, pinned_bytes())

    def __del__(self):
        del self._live[self.ptr]


def pinned_pointer(memory, offset):
    pointer = (ctypes.c_char * (memory.size - offset)).from_buffer(memory.bytes, offset)
    pointer.mem = memory
    return pointer


def pinned_bytes():
    return sum(map(len, state.pinned.copy().values()))


class PinnedPool:
    """Rounds sizes up to a power of two, and keeps its blocks until `free_all_blocks`."""

    def __init__(self):
        self.idle = {}

    def malloc(self, size):
        size = max(512, 1 << (size - 1).bit_length())
        with _lock:
            idle = self.idle.setdefault(size, [])
            memory = idle.pop() if idle else PinnedMemory(size)
        pointer = pinned_pointer(memory, 0)
        weakref.finalize(pointer, idle.append, memory)
        return pointer

    def n_free_blocks(self):
        return sum(map(len, self.idle.values()))

    def free_all_blocks(self):
        self.idle.clear()


def copy_from_host(values, stream):
    """A copy from pinned memory goes on until the stream is synchronised. Others end at once."""
    for address, block in state.pinned.copy().items():
        if 0 <= (start := values.ctypes.data - address) < len(block):
            source = memoryview(block)[start : start + values.nbytes]
            with _lock:
                stream.copies.append((source, bytes(source)))


# TF32


def get_compute_type(dtype):
    """One setting for the whole process, taken from the environment when it is first needed."""
    assert np.dtype(dtype).char in "fF"
    if state.compute_type is None:
        asked = int(os.environ.get("CUPY_TF32", "0")) > 0
        state.compute_type = TF32_COMPUTE_TYPE if asked else FULL_COMPUTE_TYPE
    return state.compute_type


def set_compute_type(dtype, compute_type):
    assert np.dtype(dtype).char in "fF"
    state.compute_type = compute_type


def cublas_handle():
    """Each thread has one for each GPU."""
    return state.thread.handles.setdefault(current_card().id, types.SimpleNamespace(mode=0))


def as_multiplied(operands, by_compute_type=True):
    """The operands of a product, with the 10 bits of mantissa that TF32 keeps if it is on."""
    arrays = [operand for operand in operands if isinstance(operand, np.ndarray)]
    if len(arrays) < 2 or np.result_type(*arrays).char not in "fF":
        return operands
    forced = by_compute_type and get_compute_type("f") == TF32_COMPUTE_TYPE
    if not forced and cublas_handle().mode != TF32_MATH:
        return operands
    state.rounded_products += 1
    return [_rounded(item) if isinstance(item, np.ndarray) else item for item in operands]


def _rounded(values):
    values = np.array(values, np.result_type(values, np.float32), order="C")
    bits = values.reshape(-1).view(np.uint32)
    bits += 1 << 12
    bits &= 0xFFFFE000
    return values
