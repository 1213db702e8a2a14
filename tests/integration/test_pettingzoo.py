"""The PettingZoo environment: its API contract, and its equivalence to `rollout`."""

import inspect
import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from pettingzoo.test import parallel_api_test, parallel_seed_test
from pettingzoo.utils import parallel_to_aec

import flockwise as fw
from flockwise.world.episodes import Stream

pytestmark = pytest.mark.filterwarnings("error")

SMALL = {"agents": 8, "steps": 12}
FAULTS = {
    "stagger": 0.5,
    "dropouts": 0.4,
    "reboots": 0.3,
    "latency": 0.2,
    "link_loss": 0.2,
    "observation_noise": 0.1,
    "launch": "rest",
    "max_speed": 1.0,
}


class Homing(fw.Task):
    """A task without an expert, with custom state and a scalar observation."""

    name = "homing"
    inputs = ("goal", "distance")

    @property
    def observation_sizes(self):
        return {"goal": self.dimensions, "distance": 1}

    def draw(self, random):
        positions, velocities, goals = random.normal(size=(3, self.agents, self.dimensions))
        return {"positions": positions, "velocities": velocities, "goals": goals}

    def observe(self, state):
        offsets = state.task["goals"] - state.positions
        return {"goal": offsets, "distance": offsets.norm(dim=-1, keepdim=True)}

    def costs(self, state, actions):
        return {"distance": state.mean(self.observe(state)["distance"])[:, 0]}


SCENARIOS = {
    "static": fw.Static(**SMALL),
    "mobile with faults": fw.Mobile(**SMALL, **FAULTS, bias_drift=0.3),
    "3-D collision with faults": fw.Collision(**SMALL, **FAULTS, dimensions=3),
    "flocking, noisy": fw.Flocking(**SMALL, observation_noise=0.1, dropouts=0.3),
    "custom 3-D task": Homing(**SMALL, dimensions=3, stagger=0.5),
    "navigation": fw.Navigation(**SMALL, side=1.5, obstacles=2, dropouts=0.2),
    "all drop out": fw.Mobile(**SMALL, dropouts=1.0),
    "some never start": fw.Mobile(**SMALL, stagger=10.0),
    "one agent, one step": fw.Collision(agents=1, steps=1),
}
parametrize_scenarios = pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)


def create_zero_actions(env):
    return {agent: np.zeros(env.scenario.dimensions) for agent in env.agents}


def reset_and_get_state(env, **arguments):
    env.reset(**arguments)
    return env.state().tobytes()


@parametrize_scenarios
def test_environment_passes_pettingzoo_api_tests(scenario):
    parallel_api_test(fw.parallel_env(scenario))
    parallel_seed_test(lambda: fw.parallel_env(scenario))
    parallel_to_aec(fw.parallel_env(scenario)).reset()


@parametrize_scenarios
@torch.no_grad()
def test_environment_matches_rollout(scenario):
    policy = fw.Gnn().build(scenario)
    for weight in policy.parameters():
        weight *= 5  # so that the limits clip its actions
    env = fw.parallel_env(scenario, stream="test")
    observations, infos = env.reset(seed=3, options={"episode": 5})
    total_reward = 0.0
    for step in fw.rollout(policy, scenario.sample([5], 3, Stream.TEST)):
        assert env.agents == env.possible_agents
        alive = np.ones(scenario.agents, bool) if step.state.alive is None else step.state.alive[0].numpy()
        assert [info["alive"] for info in infos.values()] == alive.tolist()
        observation_matrix = np.stack(list(observations.values()))
        inputs = fw.features(scenario.inputs, step.observation, step.network.build_inbox()).numpy()
        np.testing.assert_array_equal(observation_matrix[alive], inputs[alive])
        assert not observation_matrix[~alive].any()
        assert all(env.observation_space(agent).contains(observations[agent]) for agent in env.agents)
        expected_state = np.concatenate(
            [step.state.positions.flatten(), step.state.velocities.flatten(), alive], None
        )
        np.testing.assert_array_equal(env.state()[: len(expected_state)], expected_state.astype(np.float32))

        # In reverse, since the order of a dict must not matter.
        actions = dict(reversed(list(zip(env.agents, step.output.numpy(), strict=True))))
        observations, rewards, terminations, truncations, infos = env.step(actions)
        total_reward += sum(rewards.values())
        assert sum(rewards.values()) == pytest.approx(-step.cost().item(), rel=1e-5)
        assert env.state_space.contains(env.state())
        assert not any(terminations.values())
        assert set(truncations.values()) == {step.state.step == scenario.steps - 1}
    assert env.agents == []
    assert total_reward == pytest.approx(-fw.evaluate(policy, [5], 3).cost, rel=1e-5)


def test_observation_is_independent_of_agents_out_of_range():
    def compute_final_observations(acceleration):
        env = fw.parallel_env(fw.Collision(**SMALL, graph="radius", radius=0.0))
        env.reset(seed=0)
        while env.agents:
            observations, *_ = env.step(create_zero_actions(env) | {"agent_0": [acceleration, 0]})
        return np.stack(list(observations.values()))

    is_changed = (compute_final_observations(0) != compute_final_observations(3)).any(1)
    assert is_changed.tolist() == [True] + [False] * 7


def test_reset_selects_episode_by_seed_index_and_stream():
    scenario = fw.Mobile(**SMALL)
    env = fw.parallel_env(scenario)
    starts = [reset_and_get_state(env, seed=0), reset_and_get_state(env), reset_and_get_state(env)]
    assert len(set(starts)) == 3
    assert reset_and_get_state(env, options={"episode": 1}) == starts[1]
    assert reset_and_get_state(env) == starts[2]
    assert reset_and_get_state(env, seed=1) not in starts
    assert reset_and_get_state(env, seed=0) == starts[0]
    positions = scenario.sample(1, 0, Stream.TRAINING).positions.flatten().float().numpy()
    assert starts[0].startswith(positions.tobytes())

    evaluation_env = fw.parallel_env(scenario, stream=Stream.TEST)
    evaluation_starts = [reset_and_get_state(evaluation_env) for _ in starts]
    assert evaluation_env.episode == 2
    assert set(evaluation_starts).isdisjoint(starts)


def test_unseeded_copies_sample_different_episodes():
    env = fw.parallel_env(fw.Mobile(**SMALL))
    copy = pickle.loads(pickle.dumps(env))
    assert reset_and_get_state(env) != reset_and_get_state(copy)
    assert reset_and_get_state(copy, options={"episode": env.episode}) == env.state().tobytes()


def test_state_preserves_precision_of_map_coordinates():
    Path("layout.csv").write_text("x,y\n500000.0,5000000.0\n500000.2,5000000.1\n")
    env = fw.parallel_env(fw.Mobile(layout="layout.csv"))
    env.reset()
    np.testing.assert_allclose(env.state()[:4], [-0.1, -0.05, 0.1, 0.05], atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agent_3": [0, 0, 0]}, r"agent_3 has shape \(3,\), not \(2,\)"),
        ({"agent_3": 1.0}, r"agent_3 has shape \(\)"),
        ({"agent_3": [0, np.nan]}, "agent_3 is not finite"),
        ({"agent_3": [0, 1e300]}, "agent_3 is not finite"),
        ({"agent_3": "left"}, "agent_3 is not an array of numbers"),
        ({"agent_8": [0, 0]}, "'agent_8', but the agents are agent_0 to agent_7"),
    ],
)
def test_invalid_action_raises_and_leaves_state_unchanged(change, message):
    env = fw.parallel_env(fw.Mobile(**SMALL))
    start = reset_and_get_state(env)
    with pytest.raises(fw.FlockwiseError, match=message):
        env.step(create_zero_actions(env) | change)
    assert env.state().tobytes() == start


def test_state_before_reset_raises():
    with pytest.raises(fw.FlockwiseError, match="call reset"):
        fw.parallel_env(fw.Mobile(**SMALL)).state()


def test_step_after_last_step_raises():
    env = fw.parallel_env(fw.Mobile(agents=2, steps=1))
    env.reset()
    env.step(create_zero_actions(env))
    with pytest.raises(fw.FlockwiseError, match="call reset"):
        env.step({})


def test_reset_rejects_fractional_episode_index():
    with pytest.raises(fw.FlockwiseError, match=r"episode=1\.5"):
        fw.parallel_env(fw.Mobile(**SMALL)).reset(options={"episode": 1.5})


@pytest.mark.parametrize(
    ("actions", "message"),
    [({"agent_0": [0, 0]}, "no action for agent_1"), (np.zeros((2, 2)), "takes a dict")],
)
def test_step_requires_dict_with_every_agent(actions, message):
    env = fw.parallel_env(fw.Mobile(agents=2, steps=1))
    env.reset()
    with pytest.raises(fw.FlockwiseError, match=message):
        env.step(actions)


def test_parallel_env_rejects_unknown_stream():
    with pytest.raises(fw.FlockwiseError, match="unknown stream 'train'"):
        fw.parallel_env(fw.Mobile(), stream="train")


def test_parallel_env_rejects_scenario_class():
    with pytest.raises(fw.FlockwiseError, match="takes a scenario"):
        fw.parallel_env(fw.Mobile)


def test_missing_extra_raises_with_install_command(monkeypatch):
    for name in "pettingzoo", "gymnasium":
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, "flockwise.adapters.swarm_env", raising=False)
    factory = runpy.run_path(inspect.getfile(fw.parallel_env))  # repeats the module's imports
    with pytest.raises(fw.FlockwiseError, match=r"pip install '\.\[pettingzoo\]'$"):
        factory["parallel_env"](fw.Mobile())
