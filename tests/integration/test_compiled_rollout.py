"""The padded step traces into one graph, matches the eager step, and recovers from overflow.

Only `test_inductor_evaluation_matches_eager` compiles. The others run the traced graph directly.
"""

import json
from pathlib import Path

import lightning
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import flockwise as fw
from flockwise.cli.main import run
from flockwise.ops.capacity import Capacities
from flockwise.simulation.compilation import Execution, has_compiler
from flockwise.simulation.flat_step import FlatStep, get_weights
from flockwise.simulation.metrics import StepMetrics
from flockwise.simulation.padded_rollout import PaddedRollout, create_padded_loop
from tests.support.compiled_rollouts import (
    assert_evaluations_match,
    assert_gradients_match_eager,
    disable_capacity_headroom,
    load_shipped_policy,
)
from tests.support.controllers import build_test_controller
from tests.support.custom_tasks import Patrol
from tests.support.obstacle_maps import write_table
from tests.support.rollouts import apply_condition
from tests.support.tiny_plans import TINY_METHOD


class DeviceRecorder(TorchDispatchMode):
    """Records the device type of every non-scalar tensor that an operator reads or returns."""

    def __init__(self):
        super().__init__()
        self.device_types = set()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        tensors = [leaf for leaf in tree_leaves((arguments, result)) if isinstance(leaf, torch.Tensor)]
        self.device_types.update(tensor.device.type for tensor in tensors if tensor.ndim)
        return result


class BranchingPolicy(fw.Policy):
    """A policy that branches on a tensor's value, and so cannot be traced."""

    message_size = 0

    def forward(self, observation, inbox, memory):
        gain = 1.0 if observation.velocity.abs().max() > 1 else 2.0
        return -gain * observation.velocity, memory, memory


class DampingPolicy(fw.Policy):
    """A policy with a Python attribute, which tracing turns into a constant."""

    message_size = 0
    gain = 1.0

    def forward(self, observation, inbox, memory):
        return -self.gain * observation.velocity, memory, memory


def assert_traced_matches_eager(controller, traced_graphs, episode_count=2):
    """Assert that `compile=True` traces `controller`, and gives the same metrics as `compile=False`."""
    traced = fw.evaluate(controller, episode_count, explain=True, compile=True)
    assert traced_graphs
    assert_evaluations_match(traced, fw.evaluate(controller, episode_count, explain=True, compile=False))


def test_routes_and_lifelong_goals_trace_and_match_eager(traced_graphs):
    scenario = fw.Navigation(building="rooms", side=1.5, agents=10, steps=20, lifelong=True, link_loss=0.2)
    assert_traced_matches_eager(fw.load_policy("pretrained:navigation", scenario), traced_graphs)


# A covering set of policies and conditions. Navigation is 3-D under "all", and has rays under "all but rest".
@pytest.mark.parametrize(
    ("name", "condition"),
    [
        ("static", "lab"),
        ("mobile", "all"),
        ("collision", "all but rest"),
        ("flocking", "all but rest"),
        ("navigation", "all"),
        ("navigation", "all but rest"),
        ("assignment", "all"),
    ],
)
def test_shipped_policy_traces_into_one_graph_and_matches_eager(name, condition, traced_graphs):
    assert_traced_matches_eager(load_shipped_policy(name, condition), traced_graphs)
    (graph,) = traced_graphs
    assert not [node for node in graph.graph.nodes if node.name.startswith(("item", "_local_scalar"))]


def test_floor_is_detected_in_traced_step(traced_graphs):
    scenario = fw.Navigation(dimensions=3, floor=0, height=0.3, agents=4, obstacles=0, steps=4)
    assert_traced_matches_eager(fw.classical("direct", scenario), traced_graphs)


@pytest.mark.parametrize("name", ["collision", "navigation"])
def test_step_creates_no_host_tensor(name):
    """A CUDA graph cannot contain a copy from the host. The meta device substitutes for a GPU."""
    policy = load_shipped_policy(name, "all but rest")
    loop = create_padded_loop(policy, policy.scenario.sample(2), Capacities())
    step = FlatStep(policy, StepMetrics(explain=True), loop)
    groups = *step.flatten(loop), get_weights(policy).values()
    inputs = [[tensor.to("meta") for tensor in group] for group in groups]
    with DeviceRecorder() as recorder:
        step(*inputs)
    assert recorder.device_types == {"meta"}


@pytest.mark.parametrize("name", ["deep gnn", "aggregation", "grnn", "conv"])
def test_architecture_ignores_padding_edges(name, traced_graphs):
    scenario = apply_condition("latency", fw.Collision(agents=12, steps=8, graph="radius", link_loss=0.2))
    assert_traced_matches_eager(build_test_controller(name, scenario), traced_graphs)


@pytest.mark.parametrize("settings", [{"agents": 1}, {"agents": 2}, {"obstacles": 0, "degree": 20}], ids=str)
def test_traced_degenerate_swarm_matches_eager(settings, traced_graphs):
    scenario = fw.Navigation(agents=24, side=2, steps=5, graph="nearest", dropouts=0.5).replace(**settings)
    assert_traced_matches_eager(fw.classical("direct", scenario), traced_graphs)


def test_traced_map_with_random_obstacles_matches_eager(tmp_path, traced_graphs):
    map_path = write_table(tmp_path / "map.csv", "x,y,size_x,size_y", (1, 1, 1, 0.1), (0.5, 1.5, 0.1, 0.6))
    policy = load_shipped_policy("navigation", "lab", map=map_path, observation_noise=0.002)
    assert_traced_matches_eager(policy, traced_graphs)


def test_large_swarm_traces_search_as_custom_operator(traced_graphs):
    scenario = fw.Collision(agents=300, steps=5, guard=True, max_speed=2, observation_noise=0.01)
    assert_traced_matches_eager(fw.classical("consensus", scenario), traced_graphs, episode_count=1)
    assert {"search_nearest", "search_radius"} <= {node.name for node in traced_graphs[0].graph.nodes}


def test_traced_user_task_matches_eager(traced_graphs):
    assert_traced_matches_eager(build_test_controller("gnn", Patrol(agents=6, steps=6)), traced_graphs)


def test_changed_policy_attribute_triggers_retracing(traced_graphs):
    policy = DampingPolicy(fw.Mobile(agents=6, steps=5))
    for gain in (1.0, 3.0):
        policy.gain = gain
        assert_traced_matches_eager(policy, traced_graphs)


def test_untraceable_policy_falls_back_to_eager_with_notice(traced_graphs, capsys):
    policy = BranchingPolicy(fw.Mobile(agents=6, steps=5))
    assert fw.evaluate(policy, 2, compile=True).cost == fw.evaluate(policy, 2, compile=False).cost
    assert "runs eagerly" in capsys.readouterr().err
    assert not traced_graphs


def test_divergence_error_reports_step_index(traced_graphs):
    policy = fw.Gnn().build(fw.Mobile(agents=6, steps=5))
    torch.nn.init.constant_(policy.filters[-1].bias, torch.nan)
    with pytest.raises(fw.FlockwiseError, match="not finite at step 0"):
        fw.evaluate(policy, 2, compile=True)


@pytest.mark.parametrize("agent_count", [14, 150], ids=["all-pairs search", "linear search"])
def test_capacity_overflow_does_not_change_metrics(agent_count, monkeypatch):
    disable_capacity_headroom(monkeypatch)
    side = (agent_count / 4) ** 0.5
    policy = load_shipped_policy("navigation", "lab", agents=agent_count, side=side, steps=24, rays=32)
    episodes = policy.scenario.sample(2)
    observer = StepMetrics(explain=True)
    with torch.no_grad():
        eager_steps = [observer(step) for step in fw.rollout(policy, episodes)]
    padded_rollout = PaddedRollout(policy, episodes, observer, Execution())
    initial_capacity = padded_rollout.state.capacities.sizes["edges within 0.5"]
    chunks = [padded_rollout.run_steps(8)[1] for _ in range(3)]
    assert padded_rollout.state.capacities.sizes["edges within 0.5"] > initial_capacity
    for name in eager_steps[0]:
        actual = torch.cat([chunk[name] for chunk in chunks])
        expected = torch.stack([step[name] for step in eager_steps])
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "condition", "is_repeated"), [("collision", "all but rest", False), ("navigation", "lab", True)]
)
def test_traced_gradients_match_eager(name, condition, is_repeated, traced_graphs):
    policy = load_shipped_policy(name, condition)
    assert_gradients_match_eager(policy, policy.scenario.sample(2), Execution(is_compiled=True), is_repeated)
    assert len(traced_graphs) == 1


@pytest.mark.parametrize(("variations", "graph_count"), [((), 1), (({"agents": [5, 20]},), 0)])
def test_training_traces_at_most_once_and_matches_eager(variations, graph_count, traced_graphs):
    scenario = fw.Mobile(agents=8, steps=9)
    method = fw.ClosedLoop(**TINY_METHOD, window=4, variations=variations)
    state_dicts = []
    for is_compiled in (True, False):
        module = fw.PolicyModule(scenario, fw.Gnn(), method, compile=is_compiled)
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=2, logger=False, enable_checkpointing=False, limit_val_batches=0
        )
        trainer.fit(module, fw.SwarmDataModule(scenario, method))
        state_dicts.append(module.policy.state_dict())
    torch.testing.assert_close(*state_dicts, atol=1e-4, rtol=0)
    assert len(traced_graphs) == graph_count


@pytest.mark.skipif(not has_compiler(torch.device("cpu")), reason="needs a C++ compiler")
def test_inductor_evaluation_matches_eager(cli, capsys):
    command = "evaluate scenario=mobile controller=consensus scenario.agents=10 scenario.steps=300 episodes=1"
    cli(command, "compile=false out=eager.json")
    run([*command.split(), "compile=true", "out=compiled.json"])
    assert capsys.readouterr().err == "flockwise: compiling\n"
    compiled, eager = (json.loads(Path(name).read_text()) for name in ("compiled.json", "eager.json"))
    for name in ("cost", "between", "components", "min_separation"):
        assert compiled[name] == pytest.approx(eager[name], rel=1e-3)


def test_cli_rejects_invalid_compile_setting(cli):
    with pytest.raises(fw.FlockwiseError, match="must be auto, true or false"):
        cli("evaluate controller=local compile=1")
