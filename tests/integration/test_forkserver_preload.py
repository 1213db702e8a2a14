"""The forkserver that other tests use has imported the modules that it is configured to preload."""

from tests.support.forked_process import PRELOADED_MODULES, run_forked, shares_forkserver


@shares_forkserver
def test_forked_process_inherits_every_preloaded_module():
    result = run_forked(f"import sys; print(sorted(set({PRELOADED_MODULES}) - set(sys.modules)))")
    assert result.stdout == "[]\n", result
