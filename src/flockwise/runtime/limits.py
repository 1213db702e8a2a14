"""Size and memory limits, which are checked before a computation starts."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from flockwise.runtime.errors import FlockwiseError

MAX_AGENTS = 10_000_000
MAX_EPISODES = 1_000_000
MAX_FLOODING_BASELINE = 1000  # agents; the run time of flooding is quadratic in their number
MAX_LINKS = 200_000_000
BYTES_PER_LINK = 100  # an estimate that includes a controller's intermediate values
MAX_COORDINATE = 1e12  # m; float64 still resolves a millimetre at this magnitude
MAX_SPEED = 1e9  # m/s; its square, summed over a swarm, still fits in float32

TORCH_OUT_OF_MEMORY_MESSAGES = ("out of memory", "can't allocate memory", "not enough memory")


class CgroupInterface(NamedTuple):
    """The names under which a cgroup version reports memory."""

    limit_file: str
    usage_file: str
    cache_key: str
    """The entry of `memory.stat` for the reclaimable page cache, which the usage includes."""


CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
# By controller name, which is empty in cgroup version 2.
CGROUP_INTERFACES = {
    "": CgroupInterface("memory.max", "memory.current", "inactive_file"),
    "memory": CgroupInterface("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def require_memory(required_bytes: float, operation: str, advice: str) -> None:
    """Raise `FlockwiseError`, with `operation` and `advice`, if `required_bytes` are not available."""
    available_bytes = get_available_memory()
    if required_bytes > available_bytes:
        raise FlockwiseError(
            f"{operation} needs about {required_bytes / 2**30:,.1f} GiB of memory and "
            f"{available_bytes / 2**30:.1f} GiB is free; {advice}"
        )


def check_link_count(link_count: int) -> None:
    """Raise `FlockwiseError` if `link_count` exceeds `MAX_LINKS` or needs more memory than is available."""
    advice = "lower scenario.degree, scenario.radius or the number of agents within range of each other"
    if link_count > MAX_LINKS:
        raise FlockwiseError(
            f"the graph would have {link_count:,} or more links, past the limit of {MAX_LINKS:,}; {advice}"
        )
    if link_count > MAX_LINKS // 100:  # a smaller graph always fits, and the memory query is slow
        require_memory(link_count * BYTES_PER_LINK, f"a graph of {link_count:,} links", advice)


def describe_out_of_memory(error: BaseException) -> str | None:
    """Return a one-line message if `error` is a failed allocation, and otherwise None."""
    text = str(error)
    is_torch_error = any(message in text for message in TORCH_OUT_OF_MEMORY_MESSAGES)  # a plain RuntimeError
    if not (isinstance(error, MemoryError) or is_torch_error):
        return None
    prefix = "the GPU is " if "CUDA" in text or "GPU" in text else ""
    return (
        f"{prefix}out of memory; lower scenario.agents, or in training method.batch_episodes or method.window"
    )


def get_available_memory() -> int:
    """Return the bytes that this process can allocate, given the host's memory, its rlimits and cgroups."""
    bounds = [psutil.virtual_memory().available, *_read_rlimit_headroom(), *_read_cgroup_headroom()]
    return max(0, min(bounds))


def _read_rlimit_headroom() -> Iterator[int]:
    """Yield the unused bytes under each finite memory rlimit of this process."""
    if not psutil.LINUX:
        return
    process = psutil.Process()
    for resource, usage_field in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
        if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            yield limit - getattr(process.memory_info(), usage_field)


def _read_cgroup_headroom() -> Iterator[int]:
    """Yield the unused or reclaimable bytes under each cgroup limit of this process."""
    for directory, interface, limit in _read_cgroup_limits(CGROUP_ROOT, CGROUP_MEMBERSHIP_FILE):
        with suppress(OSError, ValueError):
            statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
            usage = int((directory / interface.usage_file).read_text())
            yield limit - usage + int(statistics.get(interface.cache_key, 0))


@cache
def _read_cgroup_limits(root: Path, membership_file: Path) -> list[tuple[Path, CgroupInterface, int]]:
    """Return the directory, interface and limit of each enclosing cgroup with less memory than the host."""
    limits = []
    for line in membership_file.read_text().splitlines() if membership_file.exists() else []:
        _, controller, name = line.split(":", 2)
        if (interface := CGROUP_INTERFACES.get(controller)) is None:
            continue
        group = Path(name.lstrip("/"))
        for ancestor in (group, *group.parents):
            directory = root / controller / ancestor
            with suppress(OSError, ValueError):  # the cgroup is not mounted, or its limit is "max"
                limit = int((directory / interface.limit_file).read_text())
                if limit < psutil.virtual_memory().total:
                    limits.append((directory, interface, limit))
    return limits
