"""The tables of `docs/guard.md`."""

import math
from collections.abc import Callable
from itertools import batched

import flockwise as fw
from benchmarks.adversarial import (
    RammingController,
    RandomController,
    compute_closest_approaches,
    compute_drive_extremes,
    train_adversarial_policy,
)
from benchmarks.building_scenarios import ROBOT
from benchmarks.evaluations import REDUCED_EPISODE_COUNT, TEST_SEED, evaluate_source, format_cost_ratio
from benchmarks.markdown import Rows
from benchmarks.navigation_scenarios import STANDARD_SCENARIOS
from benchmarks.recipes import train_recipes
from flockwise.reporting.phrases import format_cost
from flockwise.world.guard import Guard
from flockwise.world.ray_coverage import compute_hit_scale

DENSE_SCENARIO = fw.Navigation(agents=16, steps=256, side=1.5, obstacles=3, dropouts=0.2, stagger=0.5)
LOW_ACCELERATION = {"limit": "norm", "max_acceleration": 1.0, "sample_time": 0.05}
NOISE_SCENARIOS = [
    DENSE_SCENARIO,
    DENSE_SCENARIO.replace(dimensions=3, side=0.9),
    DENSE_SCENARIO.replace(**LOW_ACCELERATION),
    DENSE_SCENARIO.replace(**LOW_ACCELERATION, dimensions=3, side=0.9),
]
ADVERSARIAL_SCENARIOS = [
    *NOISE_SCENARIOS,
    DENSE_SCENARIO.replace(max_speed=3, sensing_range=0.4),
    DENSE_SCENARIO.replace(sample_time=0.2),
]
RAY_SCENARIOS = {"nimble": DENSE_SCENARIO, "sluggish": DENSE_SCENARIO.replace(**LOW_ACCELERATION)}
UNICYCLE_SCENARIO = DENSE_SCENARIO.replace(
    **ROBOT, dynamics="unicycle", side=5, obstacle_size=1.75, stagger=2
)
UNICYCLE_SCENARIOS = {
    "0.26 m/s, 1.8 rad/s": UNICYCLE_SCENARIO,
    "0.26 m/s, 0.5 rad/s": UNICYCLE_SCENARIO.replace(max_turn_rate=0.5),
    "2 m/s, 1.8 rad/s": UNICYCLE_SCENARIO.replace(max_speed=2, max_acceleration=4),
}

UNICYCLE_AGENT_STEPS = 1e7  # over all controllers and scenarios
ADVERSARIAL_AGENT_STEPS = 1e8  # over all controllers and scenarios
ADVERSARIAL_UPDATE_COUNT = 60
BATCH_EPISODES = 256
RAMMING_EPISODES = 64
POLICY_EPISODES = 8
NOISE_LEVELS = (0.002, 0.005, 0.02)  # m and m/s
RAY_COUNTS = (8, 16, 32)


def measure_adversaries() -> Rows:
    """Return the minimum distances that each adversarial controller reaches through the guard."""
    factories = _create_adversary_factories(DENSE_SCENARIO)
    episode_agent_steps = len(ADVERSARIAL_SCENARIOS) * DENSE_SCENARIO.agents * DENSE_SCENARIO.steps
    episode_count = math.ceil(ADVERSARIAL_AGENT_STEPS / len(factories) / episode_agent_steps)
    rows = []
    for label, create_controller in factories.items():
        controllers = [create_controller(scenario) for scenario in ADVERSARIAL_SCENARIOS]
        separation, clearance = _measure_relative_distances(controllers, episode_count)
        rows.append(
            {
                "controller": label,
                "agent-steps": f"{episode_count * episode_agent_steps:,}",
                "nearest pair": f"{separation:.4f}",
                "nearest obstacle": f"{clearance:.4f}",
            }
        )
    return rows


def measure_unicycle_adversaries() -> Rows:
    """Return the minimum distances, and the use of the limits, for each adversary that drives unicycles."""
    factories = _create_adversary_factories(UNICYCLE_SCENARIO)
    episode_agent_steps = UNICYCLE_SCENARIO.agents * UNICYCLE_SCENARIO.steps
    row_count = len(UNICYCLE_SCENARIOS) * len(factories)
    episode_count = math.ceil(UNICYCLE_AGENT_STEPS / row_count / episode_agent_steps)
    rows = []
    for robot_label, scenario in UNICYCLE_SCENARIOS.items():
        for label, create_controller in factories.items():
            trajectory = fw.simulate(create_controller(scenario), episode_count, TEST_SEED)
            separation, clearance = compute_closest_approaches(trajectory)
            extremes = compute_drive_extremes(trajectory)
            rows.append(
                {
                    "robot": robot_label,
                    "controller": label,
                    "agent-steps": f"{episode_count * episode_agent_steps:,}",
                    "nearest pair": f"{separation / scenario.safe_distance:.4f}",
                    "nearest obstacle": f"{2 * clearance / scenario.safe_distance:.4f}",
                    "speed": f"{extremes.speed:.4f}",
                    "acceleration": f"{extremes.acceleration:.4f}",
                    "turn rate": f"{extremes.turn_rate:.4f}",
                    "slip (m/s)": f"{extremes.slip:.0e}",
                }
            )
    return rows


def measure_noise_margins() -> Rows:
    """Return the default margin, the safety and the success rate at each of `NOISE_LEVELS`."""
    return [
        {
            "`observation_noise`": str(noise),
            "default margin (m)": f"{DENSE_SCENARIO.replace(observation_noise=noise).guard_margin:.3f}",
            "ramming": _measure_ramming(NOISE_SCENARIOS, observation_noise=noise),
            "ramming, `guard_margin=0`": _measure_ramming(
                [DENSE_SCENARIO], observation_noise=noise, guard_margin=0
            ),
            "clutter": _measure_success("clutter", observation_noise=noise),
            "crowd": _measure_success("crowd", observation_noise=noise),
        }
        for noise in NOISE_LEVELS
    ]


def measure_ray_counts() -> Rows:
    """Return the minimum obstacle width, the safety and the success rate for each of `RAY_COUNTS`."""
    rows = []
    for ray_count in RAY_COUNTS:
        row = {"`rays`": str(ray_count), "s": f"{compute_hit_scale(ray_count):.2f}"}
        for label, scenario in RAY_SCENARIOS.items():
            width = Guard.from_settings(scenario.replace(rays=ray_count)).min_obstacle_width
            row[f"{label}: minimum width (m)"] = f"{width:.3f}"
            row[f"{label}: ramming"] = _measure_ramming([scenario], rays=ray_count)
        rows.append(row | {"clutter": _measure_success("clutter", rays=ray_count)})
    return rows


def measure_collision_scenario() -> Rows:
    """Return the safety and cost in the `collision` scenario, with and without the guard."""
    (gnn,) = train_recipes(["experiment=lab_collision"])
    sources = ("pretrained:collision", "consensus")
    cases = [(f"`{source}`", source, speed) for source in sources for speed in (1, 12)]
    rows = []
    for label, source, speed in [*cases, ("the lab's GNN", gnn, 1)]:
        unguarded, guarded = (
            evaluate_source(source, "collision", REDUCED_EPISODE_COUNT, initial_reference=speed, guard=guard)
            for guard in (False, True)
        )
        metrics = guarded.figures()
        rows.append(
            {
                "controller": label,
                "`initial_reference`": speed,
                "safe without": f"{unguarded.figures()['safe_fraction']:.1%}",
                "safe with": f"{metrics['safe_fraction']:.1%}",
                "cost with": format_cost(guarded),
                "× without": format_cost_ratio(guarded, unguarded),
                "guard acted": f"{metrics['guard_fraction']:.1%}",
                "began outside": f"{metrics['unpromised_fraction']:.0%}",
            }
        )
    return rows


def _create_adversary_factories(scenario: fw.Navigation) -> dict[str, Callable[[fw.Task], fw.Controller]]:
    """Return each adversarial controller's constructor, by label. The learned one trains in `scenario`."""
    return {
        "random": RandomController,
        "ramming": RammingController,
        "learned": train_adversarial_policy(scenario, ADVERSARIAL_UPDATE_COUNT).with_scenario,
    }


def _measure_relative_distances(controllers: list[fw.Controller], episode_count: int) -> tuple[float, float]:
    """Return the minimum separation and obstacle clearance, as multiples of the guaranteed distances."""
    min_separation = min_clearance = math.inf
    for controller in controllers:
        safe_distance = controller.scenario.safe_distance
        for batch in batched(range(episode_count), BATCH_EPISODES):
            separation, clearance = compute_closest_approaches(fw.simulate(controller, batch, TEST_SEED))
            min_separation = min(min_separation, separation / safe_distance)
            min_clearance = min(min_clearance, 2 * clearance / safe_distance)
    return min_separation, min_clearance


def _measure_ramming(scenarios: list[fw.Navigation], **settings: float) -> str:
    """Return a table cell with the minimum relative distance in any of `scenarios` with `settings`."""
    controllers = [RammingController(scenario.replace(**settings)) for scenario in scenarios]
    return f"{min(_measure_relative_distances(controllers, RAMMING_EPISODES)):.2f}"


def _measure_success(scenario_name: str, **settings: float) -> str:
    """Return a table cell with the success and collision rates of the pretrained navigator."""
    policy = fw.load_policy("pretrained:navigation", STANDARD_SCENARIOS[scenario_name].replace(**settings))
    metrics = fw.evaluate(policy, POLICY_EPISODES, TEST_SEED).figures()
    return f"{metrics['success_fraction']:.1%}, {metrics['collided_fraction']:.1%}"
