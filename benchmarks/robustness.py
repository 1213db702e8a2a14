"""The tables of `docs/results.md` that evaluate the shipped policies outside the lab's settings."""

import math
from statistics import geometric_mean
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

import flockwise as fw
from benchmarks import DOCS_DIRECTORY
from benchmarks.evaluations import (
    CONSENSUS_BASELINES,
    LAB_SCENARIOS,
    REDUCED_EPISODE_COUNT,
    TEST_SEED,
    compute_ratio,
    evaluate_source,
    format_cost_ratio,
    load_controller,
)
from benchmarks.markdown import Rows
from flockwise.config.registry import SCENARIOS
from flockwise.reporting.phrases import format_cost
from flockwise.scenarios.variations import sample_variation
from flockwise.visualization.axes import set_log_scale
from flockwise.visualization.panels import LEGEND_RIGHT, Panels
from flockwise.visualization.style import get_line_style

Overrides = dict[str, Any]

SETTING_RANGES = {
    "agents": [2, 3000],
    "graph": ["nearest", "nearest", "nearest", "radius"],
    "degree": [1, 12],
    "radius": [8, 30],
    "initial_reference": [0, 30],
    "reference_bias": [0.4, 8],
    "velocity_bias": [0.1, 2],
    "launch": ["flying", "flying", "flying", "rest"],
    "sample_time": [0.01, 0.2],
    "max_acceleration": [3, 300],
    "link_loss": [0, [0, 0.5]],
    "latency": [0, [0, 0.3]],
    "stagger": [0, [0, 5]],
    "reboots": [0, [0, 0.2]],
    "dropouts": [0, [0, 0.2]],
}
DURATION_RANGE = (10, 600)  # s
MAX_STEPS = 6000  # the longest duration at the lab's sample time
COST_TOLERANCE = 1.1  # times the cost of the better consensus
SAMPLE_COUNT = 100
SAMPLING_SEED = 2030  # change it whenever its results have influenced the design of a policy
AGENT_STEPS_PER_SAMPLE = 3e6
EPISODE_COUNT_RANGE = (2, 100)

SWARM_OVERRIDES: list[Overrides] = [
    {},
    {"agents": 10},
    {"agents": 12, "degree": 4, "steps": 300},
    {"agents": 30, "degree": 6, "steps": 300},
    {"agents": 30, "degree": 3},
    {"degree": 8, "steps": 300},
    {"initial_reference": 12},
]
CONDITION_OVERRIDES: list[Overrides] = [
    {"dimensions": 3},
    {"latency": 0.3},
    {"stagger": 3},
    {"reboots": 0.2},
    {"dropouts": 0.2},
    {"max_speed": 2},
    {"launch": "rest"},
    {"launch": "rest", "initial_reference": 12},
    {"observation_noise": 0.3},
    {"bias_drift": 0.3},
]

# All lifecycle events occur in the first half of an episode, which leaves 30 s to recover.
RECOVERY_SETTINGS = {"reference_acceleration": 0, "steps": 600, "stagger": 5, "reboots": 0.2, "dropouts": 0.2}
RECOVERY_OVERRIDES: list[Overrides] = [
    {"agents": 12, "degree": 4, "link_loss": 0.3, "latency": 0.2},
    {"agents": 12, "degree": 4, "link_loss": 0.5, "latency": 0.3},
    {"agents": 30, "degree": 6, "link_loss": 0.3, "latency": 0.2},
    {"agents": 8, "degree": 2, "link_loss": 0.3, "latency": 0.2},
    {"agents": 100, "degree": 8, "link_loss": 0.3, "latency": 0.2},
]
RECOVERY_EPISODES = 100
RECOVERY_TOLERANCE = 0.3  # m/s

SAFETY_OVERRIDES: list[Overrides] = [
    *({"sample_time": seconds, "steps": round(10 / seconds)} for seconds in (0.01, 0.02, 0.05, 0.2)),
    {"link_loss": 1},
    {"initial_reference": 30},
    {"velocity_bias": 2},
    {"max_acceleration": 300},
    {"density": 0.02},
    {"dimensions": 3},
]
SAFETY_EPISODES = 200


def measure_random_settings() -> Rows:
    """Return the policies' cost relative to the better consensus baseline, and plot it to the docs."""
    jobs = map(joblib.delayed(_evaluate_random_scenario), range(SAMPLE_COUNT))
    results = joblib.Parallel(n_jobs=-1, return_as="generator")(jobs)
    samples = pd.DataFrame(list(tqdm(results, "settings", SAMPLE_COUNT)))
    printed_columns = ["name", "dimensions", "steps", *SETTING_RANGES, "episodes", "ratio", "interval"]
    print(samples.sort_values("ratio")[printed_columns].round(2).to_string())
    _plot_costs(samples.sort_values("pretrained", ignore_index=True))
    return [
        {
            "scenario": f"`{name}`" if name in LAB_SCENARIOS else name,
            "settings": len(group),
            "geometric mean": f"{geometric_mean(group['ratio']):.2f}",
            "worst": f"{group['ratio'].max():.2f}",
            f"above {COST_TOLERANCE}": (group["ratio"] > COST_TOLERANCE).sum(),
            "significantly so": (group["ratio"] - group["interval"] > COST_TOLERANCE).sum(),
        }
        for name, group in [*samples.groupby("name", sort=False), ("all", samples)]
    ]


def measure_swarm_sizes() -> Rows:
    """Return the costs in `mobile` for each of `SWARM_OVERRIDES`, and the ratio to flooding."""
    rows = []
    ratios = []
    for overrides in SWARM_OVERRIDES:
        pretrained, flooding = (
            evaluate_source(source, "mobile", REDUCED_EPISODE_COUNT, **overrides)
            for source in ("pretrained:mobile", "flooding")
        )
        rows.append(_measure_cost_row(overrides) | {"× `flooding`": format_cost_ratio(pretrained, flooding)})
        ratios.append(pretrained.cost / flooding.cost)
    return [*rows, {"settings": "geometric mean", "× `flooding`": f"{geometric_mean(ratios):.2f}"}]


def measure_conditions() -> Rows:
    """Return the costs in `mobile` for each of `CONDITION_OVERRIDES`."""
    return [_measure_cost_row(overrides) for overrides in CONDITION_OVERRIDES]


def measure_recovery() -> Rows:
    """Return the final velocity errors in `static` after late starts, reboots and dropouts."""
    rows = []
    for overrides in RECOVERY_OVERRIDES:
        scenario = fw.Static(**RECOVERY_SETTINGS, **overrides)
        errors = compute_final_errors(fw.load_policy("pretrained:static", scenario))
        baseline_errors = compute_final_errors(fw.classical("reading_consensus", scenario))
        rows.append(
            {
                "settings": _format_overrides(overrides),
                "connected episodes": len(errors),
                f"within {RECOVERY_TOLERANCE} m/s": f"{(errors <= RECOVERY_TOLERANCE).float().mean():.0%}",
                "median (m/s)": f"{errors.median():.2f}",
                "worst": f"{errors.max():.2f}",
                "median of `reading_consensus`": f"{baseline_errors.median():.2f}",
            }
        )
    return rows


def measure_safety() -> Rows:
    """Return the safe fraction and the cost in `collision` for each of `SAFETY_OVERRIDES`."""
    rows = []
    for overrides in SAFETY_OVERRIDES:
        row = {"settings": _format_overrides(overrides)}
        for source in ("pretrained:collision", *CONSENSUS_BASELINES, "centralized"):
            evaluation = evaluate_source(source, "collision", SAFETY_EPISODES, **overrides)
            row[f"`{source}`"] = f"{evaluation.figures()['safe_fraction']:.1%}, {evaluation.cost:.3f}"
        rows.append(row)
    return rows


def _format_overrides(overrides: Overrides) -> str:
    return " ".join(f"`{field}={value}`" for field, value in overrides.items()) or "the lab's"


def _sample_scenario(sample_index: int) -> fw.Task:
    """Return a lab scenario with settings from `SETTING_RANGES` and a log-uniform duration."""
    rng = np.random.default_rng([SAMPLING_SEED, sample_index])
    name = LAB_SCENARIOS[sample_index % len(LAB_SCENARIOS)]
    base_scenario = SCENARIOS.build({"name": name, "dimensions": int(rng.integers(2, 4))})
    scenario = sample_variation(base_scenario, SETTING_RANGES, rng)
    seconds = math.exp(rng.uniform(*np.log(DURATION_RANGE)))
    return scenario.replace(steps=min(MAX_STEPS, round(seconds / scenario.sample_time)))


def _evaluate_random_scenario(sample_index: int) -> dict[str, Any]:
    """Return the settings of scenario `sample_index`, each controller's cost, and the policy's ratio."""
    torch.set_num_threads(1)
    scenario = _sample_scenario(sample_index)
    episode_count = int(
        np.clip(AGENT_STEPS_PER_SAMPLE / scenario.agents / scenario.steps, *EPISODE_COUNT_RANGE)
    )
    sources = {name: name for name in CONSENSUS_BASELINES} | {"pretrained": f"pretrained:{scenario.name}"}
    costs = {
        column: fw.evaluate(load_controller(source, scenario), episode_count, TEST_SEED).per_episode["cost"]
        for column, source in sources.items()
    }
    ratio, interval = max(compute_ratio(costs["pretrained"], costs[name]) for name in CONSENSUS_BASELINES)
    mean_costs = {column: samples.mean() for column, samples in costs.items()}
    return scenario.to_spec() | mean_costs | {"episodes": episode_count, "ratio": ratio, "interval": interval}


def _plot_costs(samples: pd.DataFrame) -> None:
    panels = Panels.get_or_create(None, size=(9, 4))
    (axes,) = panels.axes
    for column, marker in zip((*CONSENSUS_BASELINES, "pretrained"), "^vo", strict=True):
        color = get_line_style(column.replace("pretrained", "adaptive"))["color"]
        axes.plot(samples.index + 1, samples[column], marker, color=color, markersize=5, label=column)
    axes.set(xlabel="settings drawn at random, by the shipped policy's cost", ylabel="cost (m²/s²)")
    set_log_scale(axes, "y")
    panels.add_legend(LEGEND_RIGHT)
    fw.save_figure(panels.figure, DOCS_DIRECTORY / "images/range.png")


def _measure_cost_row(overrides: Overrides) -> dict[str, str]:
    """Return the costs of the pretrained policy and the baselines in `mobile` with `overrides`."""
    return {"settings": _format_overrides(overrides)} | {
        f"`{source}`": format_cost(evaluate_source(source, "mobile", REDUCED_EPISODE_COUNT, **overrides))
        for source in ("pretrained:mobile", *CONSENSUS_BASELINES, "flooding")
    }


@torch.no_grad()
def compute_final_errors(controller: fw.Controller) -> torch.Tensor:
    """Return the largest final velocity error of a live agent, for each episode that ends connected."""
    scenario = controller.scenario
    for step in fw.rollout(controller, scenario.sample(RECOVERY_EPISODES, TEST_SEED, fw.Stream.TEST)):
        state = step.state
    errors = (state.velocities - scenario.wanted_velocity(state)).norm(dim=-1).where(state.alive, 0)
    components = state.components.view_as(state.alive)
    is_connected = [
        len(labels[alive].unique()) == 1 for labels, alive in zip(components, state.alive, strict=True)
    ]
    return errors.amax(1)[is_connected]
