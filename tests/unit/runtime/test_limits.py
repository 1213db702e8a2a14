"""Memory limits of the process and its container, and the messages for exceeding them."""

from pathlib import Path

import psutil
import pytest
import torch

import flockwise as fw
from flockwise.cli import main
from flockwise.runtime import limits

GIB = 2**30


@pytest.mark.skipif(not psutil.LINUX, reason="needs Linux's rlimits")
def test_memory_error_reports_headroom_under_rlimit():
    process = psutil.Process()
    soft_limit, hard_limit = process.rlimit(psutil.RLIMIT_DATA)
    controller = fw.classical("flooding", fw.Mobile(agents=30_000))
    evaluate = fw.evaluate  # imported before the limit is set
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + GIB // 2, hard_limit))
    try:
        with pytest.raises(fw.FlockwiseError, match=r"and 0\.5 GiB is free"):
            evaluate(controller, 1)
    finally:
        process.rlimit(psutil.RLIMIT_DATA, (soft_limit, hard_limit))


@pytest.mark.parametrize(
    ("membership", "directory", "limit_file", "usage_file", "cache_key"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current", "inactive_file"),
        (
            "5:cpu:/other\n4:memory:/unmounted",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
    ids=["cgroup_v2", "cgroup_v1"],
)
def test_available_memory_is_cgroup_limit_minus_usage_without_cache(
    tmp_path, monkeypatch, membership, directory, limit_file, usage_file, cache_key
):
    Path("job/step").mkdir(parents=True)
    Path("job/step/memory.max").write_text("max\n")
    Path(directory).mkdir(exist_ok=True)
    Path(directory, limit_file).write_text("9000\n")
    Path(directory, usage_file).write_text("5000\n")
    Path(directory, "memory.stat").write_text(f"anon 3000\n{cache_key} 2000\n")
    Path("membership").write_text(membership)
    monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    assert limits.get_available_memory() == 6000


def fail_cuda_allocation(argv):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


def fail_cpu_allocation(argv):
    torch.empty(2**58)


@pytest.mark.parametrize(
    ("fail_allocation", "prefix"), [(fail_cuda_allocation, "the GPU is "), (fail_cpu_allocation, "")]
)
def test_failed_allocation_exits_with_one_line_message(monkeypatch, fail_allocation, prefix):
    monkeypatch.setattr(main, "install_signal_handlers", lambda: None)
    monkeypatch.setattr(main, "run", fail_allocation)
    with pytest.raises(SystemExit, match=f"^flockwise: {prefix}out of memory; lower"):
        main.main()
