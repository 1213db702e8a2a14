"""Evaluation of an agent at its export settings, against the baselines that could be exported instead."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from flockwise.config.commands import EVALUATION_EPISODES
from flockwise.controllers.agent import Agent
from flockwise.controllers.classical.base import baselines
from flockwise.controllers.policy import Policy
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.task import Task
from flockwise.scenarios.variations import find_untrained_settings
from flockwise.simulation.evaluation import Evaluation, evaluate
from flockwise.simulation.rollout import Diverged
from flockwise.simulation.tables import format_rows
from flockwise.world.guard import Guard

DEFAULT_AGENT_STEPS = 250_000  # per controller, which takes a few seconds
# A policy is worse than a baseline only by a difference above the usual sampling error.
COST_TOLERANCE = 0.1  # relative to the baseline's cost
REQUIREMENT_TOLERANCE = 0.05  # in the safe fraction or the success fraction


@dataclass(frozen=True)
class ValidationResult:
    """The evaluations of the exported agent and of its baselines, on the same test episodes."""

    agent_evaluation: Evaluation
    baseline_evaluations: list[Evaluation]

    @property
    def superior_baseline(self) -> Evaluation | None:
        """The best baseline among those that outperform the agent; None if there is none."""
        candidates = [
            baseline for baseline in self.baseline_evaluations if _is_worse(self.agent_evaluation, baseline)
        ]
        return min(candidates, key=Evaluation.rank, default=None)


def compute_default_episode_count(scenario: Task) -> int:
    """Return the number of episodes of `scenario` that make about `DEFAULT_AGENT_STEPS` agent-steps."""
    return max(1, min(EVALUATION_EPISODES, DEFAULT_AGENT_STEPS // (scenario.agents * scenario.steps)))


def validate_agent(
    agent: Agent, episode_count: int, progress: Callable[[float], object] | None = None
) -> ValidationResult:
    """Evaluate `agent` and its baselines on `episode_count` test episodes, reporting to `progress`.

    Raises:
        FlockwiseError: If the safety guarantee is violated, or if a baseline outperforms a policy at settings
            that it was not trained for.
    """
    candidates = baselines(agent.scenario) if isinstance(agent, Policy) else []
    baseline_agents = [controller for controller in candidates if isinstance(controller, Agent)]

    def evaluate_agent(controller: Agent, index: int) -> Evaluation:
        def report_progress(fraction: float) -> None:
            if progress:
                progress((index + fraction) / (1 + len(baseline_agents)))

        return evaluate(controller, episode_count, progress=report_progress)

    agent_evaluation = evaluate_agent(agent, 0)
    _check_safety_guarantee(agent_evaluation)
    baseline_evaluations = []
    for index, baseline in enumerate(baseline_agents, 1):
        with suppress(Diverged):  # a diverging baseline is not an alternative to the agent
            baseline_evaluations.append(evaluate_agent(baseline, index))
    result = ValidationResult(agent_evaluation, baseline_evaluations)
    _check_generalization(agent, result)
    return result


def list_untrained_overrides(agent: Agent) -> list[str]:
    """Return `scenario.field=value` for each setting outside the training distribution of `agent`.

    The list is empty if the training scenario is unknown.
    """
    if not isinstance(agent, Policy) or agent.training_scenario is None:
        return []
    settings = find_untrained_settings(agent.scenario, agent.training_scenario, agent.variations)
    return [f"scenario.{field}={value}" for field, value in settings.items()]


def summarize_evaluation(evaluation: Evaluation) -> str:
    """Return the main metrics of `evaluation` in one line, such as `cost 0.131 ± 0.004, safe 100.0%`."""
    (cells,) = format_rows([evaluation], brief=True)
    return ", ".join(f"{heading} {cell}" for heading, cell in cells.items() if heading != "controller")


def _check_generalization(agent: Agent, result: ValidationResult) -> None:
    """Raise `FlockwiseError` if a baseline outperforms `agent` at settings that it was not trained for."""
    if (baseline := result.superior_baseline) and (overrides := list_untrained_overrides(agent)):
        raise FlockwiseError(
            f"{agent.label} was not trained for {', '.join(overrides)}, where a baseline outperforms it: "
            f"{summarize_evaluation(result.agent_evaluation)}, against {summarize_evaluation(baseline)} for "
            f"{baseline.controller}. Export controller={baseline.controller}, or train at these settings "
            "with init_from=; episodes=0 skips this check"
        )


def _check_safety_guarantee(evaluation: Evaluation) -> None:
    """Raise `FlockwiseError` if a guarded episode that met the guard's preconditions had a collision."""
    scenario = evaluation.scenario
    if not scenario.guard or "safe" not in evaluation.per_episode:
        return
    is_covered = evaluation.per_episode["unpromised_fraction"] == 0
    violation_count = int((evaluation.per_episode["safe"][is_covered] == 0).sum())
    if violation_count:
        raise FlockwiseError(
            f"the guard's guarantee fails with scenario.guard_margin={scenario.guard_margin:g}: "
            f"{violation_count} of {int(is_covered.sum())} test episodes that began safely had a collision, "
            f"so nothing was written; {_suggest_guard_settings(scenario)}"
        )


def _suggest_guard_settings(scenario: Task) -> str:
    """Return the changes to `scenario` that can restore the safety guarantee, for an error message."""
    suggestions = []
    if scenario.guard_margin < (noise_margin := scenario.derive_guard_margin()):
        suggestions.append(
            f"leave scenario.guard_margin unset, which gives {noise_margin:.3g} m for "
            f"scenario.observation_noise={scenario.observation_noise:g}"
        )
    guard = Guard.from_settings(scenario)
    if guard.ray_count:
        suggestions.append(
            f"raise scenario.rays={guard.ray_count}, which can miss obstacles narrower than "
            f"{guard.min_obstacle_width:.3g} m"
        )
    return ", or ".join(suggestions) or "raise scenario.guard_margin"


def _is_worse(evaluation: Evaluation, baseline: Evaluation) -> bool:
    """Compare `evaluation` with `baseline` by the task's requirements first, and then by the cost."""
    shortfall, cost = evaluation.rank()
    baseline_shortfall, baseline_cost = baseline.rank()
    if abs(shortfall - baseline_shortfall) > REQUIREMENT_TOLERANCE:
        return shortfall > baseline_shortfall
    return cost > baseline_cost + COST_TOLERANCE * abs(baseline_cost)
