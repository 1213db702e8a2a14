"""The output of `--help`."""

import re

import pytest


@pytest.mark.parametrize(
    ("arguments", "patterns"),
    [
        (
            "train",
            [
                r"scenario.latency=0.0 +maximum message delay in s.* \[0 to 1e\+06\]",
                r"trainer.processes=1 +.*more than one trains with DDP \[1 to 64\]",
            ],
        ),
        ("train scenario=flocking", [r"scenario.agents=50 +number of agents per episode \[1 to 1e\+07\]"]),
        ("train experiment=best_static", [r"method.relative=true "]),
        ("evaluate", [r"controller=null .*reading_consensus"]),
        ("simulate", [r"scenario.launch=flying .* \[flying, rest\]"]),
        ("export", [r"scenario.dimensions=2 "]),
        ("compare", [r"sizes=\[30,100,300,1000\] "]),
        ("report", [r"updates=200 "]),
        ("ui", [r"port=5000 "]),
    ],
)
def test_help_lists_value_description_and_range_of_setting(cli, arguments, patterns):
    output = cli(f"{arguments} --help")
    assert [pattern for pattern in patterns if not re.search(pattern, output)] == []
