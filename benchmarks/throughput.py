"""Time per agent-step and peak memory, by swarm size. Each cell is measured in a new process.

This module imports torch only after measuring, since a child process inherits its parent's peak memory.
"""

from benchmarks.markdown import Row, Rows
from benchmarks.processes import call_in_subprocess

WORKLOAD_TARGET = "benchmarks.workloads:measure_workload"
SCALING_PLOT = "scaling.png"

POLICIES = ("gnn", "aggregation", "grnn", "conv", "pretrained")
CLASSICAL_CONTROLLERS = ("centralized", "local", "consensus", "averaging", "flooding")
METHODS = ("cloning", "dagger", "closed_loop")
CONDITIONS = ("clustered", "3-D", "loss", "latency", "churn", "guard", "collision", "navigation")
SEARCH_CONDITIONS = ("uniform", "clustered", "outlier", "3-D")

AGENT_COUNTS = (100, 2000, 100_000)
MAX_FLOODING_AGENTS = 2000  # its time and memory are quadratic
SCALING_AGENT_COUNTS = (100, 10_000, 100_000, 1_000_000)
# The controller and the condition, by legend label.
SCALING_CURVES = {
    "the lab's GNN": ("gnn", "uniform"),
    "consensus": ("consensus", "uniform"),
    "pretrained:mobile": ("pretrained", "uniform"),
    "pretrained:navigation": ("pretrained", "navigation"),
}


def measure_scaling(device: str) -> Rows:
    """Return the evaluation time of `SCALING_CURVES`, and plot it to `SCALING_PLOT`."""
    curves = {
        label: {
            agent_count: _measure_cell("evaluation", controller, agent_count, condition, device)[0]
            for agent_count in SCALING_AGENT_COUNTS
        }
        for label, (controller, condition) in SCALING_CURVES.items()
    }
    _plot_scaling(curves)
    return [
        {"ns for an agent-step": label}
        | {f"{agent_count:,} agents": f"{nanoseconds:,.0f}" for agent_count, nanoseconds in curve.items()}
        for label, curve in curves.items()
    ]


def measure_controllers(device: str) -> Rows:
    """Return the evaluation time of each policy and classical controller."""
    names = (*POLICIES, *CLASSICAL_CONTROLLERS)
    return [_measure_row(f"`{name}`", "evaluation", name, "uniform", device) for name in names]


def measure_conditions(device: str) -> Rows:
    """Return the evaluation time of a pretrained policy under each of `CONDITIONS`."""
    return [
        _measure_row(f"`pretrained`, {condition}", "evaluation", "pretrained", condition, device)
        for condition in CONDITIONS
    ]


def measure_training(device: str) -> Rows:
    """Return the time to record expert data, and to train the lab's GNN with each of `METHODS`."""
    return [
        _measure_row("expert data", "recording", "centralized", "uniform", device),
        *(_measure_row(f"`{method}`", "training", method, "uniform", device) for method in METHODS),
    ]


def measure_search(device: str) -> Rows:
    """Return the time of the nearest-neighbour search under each of `SEARCH_CONDITIONS`."""
    return [_measure_row(condition, "search", "", condition, device) for condition in SEARCH_CONDITIONS]


def _measure_row(label: str, operation: str, algorithm: str, condition: str, device: str) -> Row:
    row = {"ns for an agent-step (MiB)": label}
    for agent_count in AGENT_COUNTS:
        if algorithm != "flooding" or agent_count <= MAX_FLOODING_AGENTS:
            nanoseconds, peak_mib = _measure_cell(operation, algorithm, agent_count, condition, device)
            row[f"{agent_count:,} agents"] = f"{nanoseconds:,.0f} ({peak_mib:,.0f})"
    return row


def _measure_cell(*workload_fields: str | int) -> tuple[float, float]:
    """Return the nanoseconds per agent-step and the peak MiB of `Workload(*workload_fields)`."""
    rate, peak_mib = call_in_subprocess(WORKLOAD_TARGET, *workload_fields)
    return 1e9 / rate, peak_mib


def _plot_scaling(curves: dict[str, dict[int, float]]) -> None:
    from flockwise.visualization.axes import set_log_scale
    from flockwise.visualization.panels import LEGEND_RIGHT, Panels
    from flockwise.visualization.rendering import save_figure

    panels = Panels.get_or_create(None, size=(8, 4))
    (axes,) = panels.axes
    for label, curve in curves.items():
        axes.plot(list(curve), list(curve.values()), "o-", label=label)
    axes.set(xlabel="agents", ylabel="time for one agent and step (ns)")
    set_log_scale(axes, "x")
    set_log_scale(axes, "y")
    panels.add_legend(LEGEND_RIGHT)
    save_figure(panels.figure, SCALING_PLOT)
