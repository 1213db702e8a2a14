"""The names that a sweep gives to its runs."""

from pathlib import Path

import pytest

import flockwise as fw


@pytest.mark.parametrize(
    ("overrides", "expected_names"),
    [
        ("seed=0,1 model=filter", {"filter-s0", "filter-s1"}),
        ("model=gnn,filter seed=0,1", {"gnn-s0", "gnn-s1", "filter-s0", "filter-s1"}),
        ("model.widths=[4],[8] seed=3", {"widths4", "widths8"}),
        ("method.cosine_decay=true,false", {"cosine_decay=True", "cosine_decay=False"}),
        ("scenario.layout=a/starts.csv,b/starts.csv", {"a/starts.csv", "b/starts.csv"}),
        ("seed=0,1 name=custom", {"custom"}),
    ],
)
def test_sweep_run_names_contain_only_swept_values(store, cli, monkeypatch, overrides, expected_names):
    for directory in map(Path, "ab"):
        directory.mkdir()
        (directory / "starts.csv").write_text("x,y\n0,0\n3,0\n0,4\n5,5\n")
    names = set()

    def record_name(plan, out, name, group):
        names.add(name)
        return fw.Result(Path(), "", [fw.evaluate(fw.classical("local", plan.scenario), 1)])

    monkeypatch.setattr(fw, "train", record_name)
    cli(f"train -m {overrides} scenario=mobile scenario.steps=5 method.epochs=2")
    assert names == expected_names
