"""The pretrained tracking and flocking policies meet their targets.

Each comparison is paired, on the first episodes of the documentation's seed. `make results` measures the
same quantities on 1,000 episodes.
"""

from functools import cache

import pytest

import flockwise as fw
from benchmarks.robustness import RECOVERY_SETTINGS, RECOVERY_TOLERANCE, compute_final_errors
from flockwise.tracking.sources import PRETRAINED_DIRECTORY

SEED = 1
EPISODE_COUNT = 100
TRACKING_SCENARIOS = ["static", "mobile", "collision"]


def evaluate_pretrained(name, scenario, episode_count):
    return fw.evaluate(fw.load_policy(f"pretrained:{name}", scenario), episode_count, SEED)


def evaluate_classical(name, scenario, episode_count):
    return fw.evaluate(fw.classical(name, scenario), episode_count, SEED)


@cache
def evaluate_in_training_scenario(name):
    return evaluate_pretrained(name, None, EPISODE_COUNT)


@pytest.mark.parametrize(
    ("name", "baseline", "max_ratio"),
    [
        ("static", "flooding", 1.15),
        ("mobile", "flooding", 1.25),
        ("collision", "flooding", 1.25),
        ("flocking", "centralized", 1.07),
    ],
)
def test_cost_is_within_target_ratio_of_reference_controller(name, baseline, max_ratio):
    evaluation = evaluate_in_training_scenario(name)
    assert (
        evaluation.cost <= max_ratio * evaluate_classical(baseline, evaluation.scenario, EPISODE_COUNT).cost
    )


@pytest.mark.parametrize(
    ("name", "baseline"), [*((name, "consensus") for name in TRACKING_SCENARIOS), ("flocking", "local")]
)
def test_cost_is_lower_than_decentralized_baseline(name, baseline):
    evaluation = evaluate_in_training_scenario(name)
    assert evaluation.cost < evaluate_classical(baseline, evaluation.scenario, EPISODE_COUNT).cost


def test_collision_policy_is_safe_in_99_percent_of_episodes():
    assert evaluate_in_training_scenario("collision").figures()["safe_fraction"] >= 0.99


def test_link_loss_increases_mobile_cost_by_at_most_15_percent():
    """The ratio is too near its limit for 100 episodes to resolve, so this test uses all 1,000."""
    lossless, lossy = (evaluate_pretrained("mobile", fw.Mobile(link_loss=loss), 1000) for loss in (0, 0.3))
    assert lossy.cost <= 1.15 * lossless.cost


@pytest.mark.parametrize("name", TRACKING_SCENARIOS)
def test_message_and_file_sizes_are_within_limits(name):
    assert fw.load_policy(f"pretrained:{name}").message_size <= 10
    assert (PRETRAINED_DIRECTORY / f"{name}.ckpt").stat().st_size < 200_000


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("static", {"agents": 3000}),
        ("mobile", {"agents": 3000}),
        ("collision", {"agents": 3000}),
        ("collision", {"steps": 1000}),
    ],
    ids=str,
)
def test_cost_is_at_most_consensus_in_larger_and_longer_episodes(name, settings):
    scenario = fw.load_checkpoint(f"pretrained:{name}").scenario.replace(**settings)
    assert evaluate_pretrained(name, scenario, 1).cost <= evaluate_classical("consensus", scenario, 1).cost


@pytest.mark.parametrize(
    "settings",
    [
        {"degree": 1, "latency": 0.01},
        {"degree": 3, "latency": 0.03},
        {"degree": 1, "latency": 0.3},
        {"degree": 3, "link_loss": 0.1},
        {"degree": 1, "link_loss": 0.4},
    ],
    ids=str,
)
def test_static_policy_is_stable_in_large_sparse_swarm(settings):
    """Among 600 agents, some receive all messages without delay while their outgoing messages are delayed."""
    scenario = fw.Static(agents=600, steps=400, sample_time=0.01, reference_acceleration=0, **settings)
    costs = evaluate_pretrained("static", scenario, 1).cost_over_time
    assert costs[-1] < 1.2 * costs[150] < 0.4


@pytest.mark.parametrize(("agents", "degree", "dropouts"), [(2, 1, 0.5), (8, 2, 0.2)])
def test_every_connected_small_swarm_recovers_from_faults(agents, degree, dropouts):
    """A chain of agents amplifies the noise from lost messages, and one of two can be left alone."""
    scenario = fw.Static(agents=agents, degree=degree, link_loss=0.3, latency=0.2, **RECOVERY_SETTINGS)
    policy = fw.load_policy("pretrained:static", scenario.replace(dropouts=dropouts))
    assert compute_final_errors(policy).max() <= RECOVERY_TOLERANCE


def test_flocking_cost_without_messages_is_at_most_local():
    scenario = fw.Flocking(link_loss=1)
    assert (
        evaluate_pretrained("flocking", scenario, 20).cost <= evaluate_classical("local", scenario, 20).cost
    )


@pytest.mark.parametrize(
    "settings",
    [{"sample_time": 0.02, "steps": 300}, {"sample_time": 0.2}, {"link_loss": 1}, {"initial_reference": 30}],
    ids=str,
)
def test_collision_policy_is_at_least_as_safe_as_consensus(settings):
    scenario = fw.Collision(**settings)
    expected = evaluate_classical("consensus", scenario, 16).figures()["safe_fraction"]
    assert evaluate_pretrained("collision", scenario, 16).figures()["safe_fraction"] >= expected


def test_collision_cost_does_not_increase_with_acceleration_limit():
    expected = evaluate_pretrained("collision", fw.Collision(), 16).cost
    assert evaluate_pretrained("collision", fw.Collision(max_acceleration=300), 16).cost <= 1.05 * expected


@pytest.mark.parametrize(
    ("settings", "episode_count"),
    [
        ({"agents": 12, "degree": 4, "steps": 300}, 30),
        ({"initial_reference": 12}, 10),
        ({"initial_reference": 12, "launch": "rest"}, 10),
        (
            {
                "latency": 0.3,
                "link_loss": 0.3,
                "stagger": 3,
                "reboots": 0.2,
                "dropouts": 0.2,
                "dimensions": 3,
            },
            10,
        ),
        (
            {
                "agents": 300,
                "degree": 6,
                "stagger": 4,
                "reference_bias": 0.8,
                "velocity_bias": 0.3,
                "steps": 200,
            },
            3,
        ),
        ({"agents": 200, "degree": 8, "launch": "rest", "initial_reference": 12, "steps": 500}, 3),
        ({"agents": 40, "degree": 1, "steps": 2000}, 10),
        ({"agents": 20, "degree": 1, "latency": 0.2, "steps": 2000}, 10),
        ({"agents": 2}, 100),
        ({"agents": 3}, 100),
    ],
    ids=str,
)
def test_mobile_cost_is_within_10_percent_of_best_consensus_variant(settings, episode_count):
    scenario = fw.Mobile(**settings)
    baseline_cost = min(
        evaluate_classical(name, scenario, episode_count).cost for name in ("consensus", "reading_consensus")
    )
    assert evaluate_pretrained("mobile", scenario, episode_count).cost <= 1.1 * baseline_cost
