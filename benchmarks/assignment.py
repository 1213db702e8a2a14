"""The tables of `docs/assignment.md`."""

from typing import Any, NamedTuple

import flockwise as fw
from benchmarks.evaluations import evaluate_source, format_ratio
from benchmarks.markdown import Row, Rows
from benchmarks.pretrained import get_last_checkpoint
from benchmarks.recipes import train_recipes
from flockwise.simulation.metrics import compute_interval
from flockwise.simulation.tables import format_with_interval

ASSIGNER = "pretrained:assignment"
RADIO_FAULTS = {"link_loss": 0.3, "latency": 0.3}


class Case(NamedTuple):
    """The settings of a row, and its number of test episodes."""

    settings: dict[str, Any]
    episode_count: int = 200


CASES = {
    "the defaults": Case({}),
    "20 agents": Case({"agents": 20}),
    "500 agents": Case({"agents": 500}),
    "2,000 agents": Case({"agents": 2000}, episode_count=20),
    "3-D": Case({"dimensions": 3}),
    "clusters of 5, 400 steps": Case({"cluster_size": 5, "steps": 400}),
    "clusters of 10, 400 steps": Case({"cluster_size": 10, "steps": 400}),
    "30% loss, 0.3 s latency": Case(RADIO_FAULTS),
    "120 agents, 100 goals, 10% dropouts": Case({"agents": 120, "goal_count": 100, "dropouts": 0.1}),
}
BASELINE_CASES = [name for name in CASES if name == "the defaults" or name.startswith("clusters")]
BASELINES = {
    "`centralized`": "centralized",
    f"**`{ASSIGNER}`**": ASSIGNER,
    "`hungarian`, 4 hops": "hungarian",
    "`nearest_goal`": "nearest_goal",
}
# Each has the recipe of `ASSIGNER`.
ABLATIONS = {
    "without memory": "scenario=assignment model.memory=false",
    "without messages": "scenario=assignment model.messages=false",
    "the lab's GNN": "experiment=lab_assignment",
}


def measure_cases() -> Rows:
    """Return the coverage of the pretrained policy in each of `CASES`."""
    return [
        {"scenario": name, "episodes": case.episode_count} | _measure_coverage(ASSIGNER, case)
        for name, case in CASES.items()
    ]


def compare_with_baselines() -> Rows:
    """Return the discounted and the final coverage of `BASELINES` in each of `BASELINE_CASES`."""

    def format_cell(source: str, case: Case) -> str:
        figures = _evaluate(source, case).figures()
        return f"{figures['discounted_coverage']:.3f}, {figures['coverage']:.3f}"

    return [
        {"controller": label} | {name: format_cell(source, CASES[name]) for name in BASELINE_CASES}
        for label, source in BASELINES.items()
    ]


def measure_ablations() -> Rows:
    """Return the coverage of the pretrained policy, and of `ABLATIONS`, which are trained alike."""
    checkpoints = map(get_last_checkpoint, train_recipes(ABLATIONS.values()))
    sources = {f"**`{ASSIGNER}`**": ASSIGNER} | dict(zip(ABLATIONS, checkpoints, strict=True))
    return [
        {"model": label} | _measure_coverage(source, CASES["the defaults"])
        for label, source in sources.items()
    ]


def _evaluate(source: str, case: Case) -> fw.Evaluation:
    return evaluate_source(source, "assignment", case.episode_count, **case.settings)


def _measure_coverage(source: str, case: Case) -> Row:
    columns = _evaluate(source, case).per_episode
    # The expert uses no radio, so rows that differ only in its faults share one cached evaluation.
    expert_settings = {name: value for name, value in case.settings.items() if name not in RADIO_FAULTS}
    expert_columns = _evaluate("centralized", case._replace(settings=expert_settings)).per_episode
    discounted, final = columns["discounted_coverage"], columns["coverage"]
    return {
        "discounted coverage": f"{discounted.mean():.3f}",
        "× `centralized`": format_ratio(discounted, expert_columns["discounted_coverage"]),
        "final coverage": format_with_interval(final.mean(), compute_interval(final)),
        "episodes with a collision": int((columns["safe"] == 0).sum()),
    }
