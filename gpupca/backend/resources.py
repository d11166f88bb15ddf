"""The memory and the CPUs that this job really has, which is not what the node has."""

import ctypes
import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
NO_LIMIT = 1 << 60
"""The first version of cgroups writes a huge number where there is no limit."""
SAFE_SHARE = 0.85
"""Of the free memory. The rest is for other processes, and for what plans overlook."""
LIBRARY_BYTES = 48 << 20
"""Modules that load after planning, and the allocator's slack."""


def resident_bytes() -> int:
    return _process(os.getpid()).memory_info().rss


def default_budget() -> int:
    """A peak resident size that the system, the cgroup and SLURM all allow, with a margin."""
    return resident_bytes() + int(SAFE_SHARE * max(0, min(rooms().values())))


def rooms() -> dict[str, int]:
    """The free bytes under each limit, by a name that all processes under it have in common."""
    found = {"system": psutil.virtual_memory().available, **dict(_cgroup_rooms())}
    per_cpu = _number("SLURM_MEM_PER_CPU") * (_number("SLURM_CPUS_PER_TASK") or thread_count())
    if megabytes := per_cpu or _number("SLURM_MEM_PER_NODE"):
        for_a_task = per_cpu and _number("SLURM_CPUS_PER_TASK")
        owner = slurm_task() if for_a_task else _slurm_job()
        found[owner] = megabytes * 2**20 - resident_bytes()
    return found


def slurm_task() -> str:
    """A name that only the processes of one task of SLURM's share; empty outside SLURM."""
    if "SLURM_JOB_ID" not in os.environ and "SLURM_MEM_PER_CPU" not in os.environ:
        return ""
    return f"{_slurm_job()} task {_number('SLURM_STEP_ID')}.{_number('SLURM_PROCID')}"


def free_bytes(memory: int | None) -> int:
    """What this process may still take of the budget `memory`, or of the default one."""
    return (memory or default_budget()) - resident_bytes()


def give_back_freed_memory() -> None:
    """The GNU C library keeps freed blocks, which count as resident, until it is asked."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def thread_count() -> int:
    """The fewest CPUs that the affinity, SLURM or the cgroup allows."""
    counts = [os.cpu_count() or 1, _number("SLURM_CPUS_PER_TASK"), *_cgroup_cpu_quotas()]
    if hasattr(os, "sched_getaffinity"):
        counts[0] = len(os.sched_getaffinity(0))
    return min(count for count in counts if count)


_process = cache(psutil.Process)


def _slurm_job() -> str:
    return f"job {_number('SLURM_JOB_ID') or -os.getpid()}"


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdigit() else 0


def _cgroup_rooms() -> Iterator[tuple[str, int]]:
    for folder, limit in _cgroup_memory_limits():
        # The page cache counts towards the limit too, but the kernel gives it up.
        words = _words(folder / "memory.stat")
        used = dict(zip(words[::2], words[1::2], strict=True))
        lasting = ("anon", "shmem") if "anon" in used else ("total_rss", "total_shmem")
        yield str(folder), limit - sum(int(used.get(name, 0)) for name in lasting)


@cache
def _cgroup_memory_limits() -> list[tuple[Path, int]]:
    limits = []
    for folder in _cgroup_folders("memory"):
        words = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if words and words[0].isdigit() and int(words[0]) < NO_LIMIT:
            limits.append((folder, int(words[0])))
    return limits


@cache
def _cgroup_cpu_quotas() -> list[int]:
    quotas = []
    for folder in _cgroup_folders("cpu"):
        words = _words(folder / "cpu.max") or (
            _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        )
        if len(words) == 2 and words[0].isdigit():
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return quotas


def _cgroup_folders(controller: str) -> list[Path]:
    """This process's cgroup and those above it: SLURM sets the limit on an ancestor."""
    folders = []
    for line in _words(CGROUP_MEMBERSHIP):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            folders += [CGROUP_ROOT / controllers / path for path in (own, *own.parents)]
    return [folder for folder in folders if folder.is_dir()]


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
