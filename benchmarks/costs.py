"""The tables of `docs/results.md` that compare costs at each scenario's default settings."""

import flockwise as fw
from benchmarks.evaluations import (
    CONSENSUS_BASELINES,
    EPISODE_COUNT,
    LAB_SCENARIOS,
    REDUCED_EPISODE_COUNT,
    evaluate_source,
    format_cost_ratio,
)
from benchmarks.markdown import Row, Rows
from benchmarks.recipes import train_recipes
from flockwise.config.registry import METHODS, MODELS
from flockwise.reporting.phrases import format_cost
from flockwise.simulation.tables import format_rows

GOAL_MODELS = ("navigator", "assigner")  # `static` has no goals
GATED_COMPONENTS = ("momentum", "link_gates", "readout_gates")
FLOCKING_EPISODES = {50: EPISODE_COUNT, 100: REDUCED_EPISODE_COUNT, 1000: 30}  # by agent count


def compare_controllers() -> Rows:
    """Return each controller's cost in each of `LAB_SCENARIOS`, and its safe fraction in `collision`."""
    static_gnn, collision_gnn = train_recipes(["scenario=static", "experiment=lab_collision"])
    (mobile_gnn,) = train_recipes([f"scenario=mobile init_from={static_gnn}"])
    message_size = fw.load_policy("pretrained:mobile").message_size
    sources_by_label = {
        "`centralized` (sees everything)": 3 * ["centralized"],
        "`flooding` (unlimited messages)": 3 * ["flooding"],
        f"**`pretrained`** ({message_size} floats a message)": [
            f"pretrained:{name}" for name in LAB_SCENARIOS
        ],
        "`consensus`": 3 * ["consensus"],
        "the lab's GNN": [static_gnn, mobile_gnn, collision_gnn],
        "`reading_consensus`": 3 * ["reading_consensus"],
        "`averaging`": 3 * ["averaging"],
        "`local`": 3 * ["local"],
    }
    rows = []
    for label, sources in sources_by_label.items():
        evaluations = {
            name: evaluate_source(source, name) for source, name in zip(sources, LAB_SCENARIOS, strict=True)
        }
        costs = {f"`{name}`": format_cost(evaluation) for name, evaluation in evaluations.items()}
        rows.append(
            {"controller": label, **costs, "safe": format_rows([evaluations["collision"]])[0]["safe"]}
        )
    return rows


def measure_cost_ratios() -> Rows:
    """Return each pretrained policy's cost relative to the baselines, and with 30% message loss."""
    rows = []
    for name in LAB_SCENARIOS:
        source = f"pretrained:{name}"
        evaluation = evaluate_source(source, name)
        row = {"policy": f"`{source}`"}
        for baseline in ("flooding", *CONSENSUS_BASELINES):
            row[f"× `{baseline}`"] = format_cost_ratio(evaluation, evaluate_source(baseline, name))
        lossy_evaluation = evaluate_source(source, name, link_loss=0.3)
        rows.append(row | {"30% loss, × no loss": format_cost_ratio(lossy_evaluation, evaluation)})
    return rows


def compare_architectures() -> Rows:
    """Train each architecture with each method on `static`, and return the costs and model sizes."""
    models = [model for model in MODELS.built_in if model not in GOAL_MODELS]
    pairs = [(model, method) for model in models for method in METHODS.built_in]
    sources = train_recipes(f"model={model} method={method}" for model, method in pairs)
    rows = []
    for (model, method), source in zip(pairs, sources, strict=True):
        policy = fw.load_policy(source)
        rows.append(
            {
                "model": f"`{model}`",
                "method": f"`{method}`",
                **_measure_static_cost(source),
                "floats sent": policy.message_size,
                "parameters": f"{policy.parameter_count:,}",
            }
        )
    return rows


def measure_ablations() -> Rows:
    """Train `gated` without each of `GATED_COMPONENTS`, and return the costs on `static`."""
    disabled_components = {
        "the full policy": (),
        **{f"no {component.replace('_', ' ')}": (component,) for component in GATED_COMPONENTS},
        "none of the three": GATED_COMPONENTS,
    }
    sources = train_recipes(
        " ".join(["model=gated method=closed_loop", *(f"model.{name}=false" for name in components)])
        for components in disabled_components.values()
    )
    return [
        {"`gated`": label, **_measure_static_cost(source)}
        for label, source in zip(disabled_components, sources, strict=True)
    ]


def compare_flocking_controllers() -> Rows:
    """Return the metrics in `flocking` at each swarm size, and with all messages lost."""
    recipe = "experiment=published_flocking"
    published, extended = train_recipes([recipe, f"{recipe} method.row_updates=800 method.batch_rows=32768"])
    sources = {
        "`centralized`": "centralized",
        "`pretrained:flocking`": "pretrained:flocking",
        "the published recipe": published,
        "the same, 8 × the updates": extended,
        "`local`": "local",
    }
    rows = []
    for agent_count, episode_count in FLOCKING_EPISODES.items():
        expert = evaluate_source("centralized", "flocking", episode_count, agents=agent_count)
        for label, source in sources.items():
            evaluation = evaluate_source(source, "flocking", episode_count, agents=agent_count)
            rows.append(_format_flocking_row(label, evaluation, expert))
    expert = evaluate_source("centralized", "flocking", REDUCED_EPISODE_COUNT)
    for source in ("pretrained:flocking", "local"):
        evaluation = evaluate_source(source, "flocking", REDUCED_EPISODE_COUNT, link_loss=1)
        rows.append(_format_flocking_row(f"`{source}`, all messages lost", evaluation, expert))
    return rows


def _measure_static_cost(source: str) -> Row:
    evaluation = evaluate_source(source, "static")
    flooding = evaluate_source("flooding", "static")
    return {"cost": format_cost(evaluation), "× `flooding`": format_cost_ratio(evaluation, flooding)}


def _format_flocking_row(label: str, evaluation: fw.Evaluation, expert: fw.Evaluation) -> Row:
    return {
        "agents": f"{evaluation.scenario.agents:,}",
        **format_rows([evaluation], brief=True)[0],
        "controller": label,
        "× expert": format_cost_ratio(evaluation, expert),
    }
