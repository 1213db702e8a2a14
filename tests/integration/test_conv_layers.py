"""PyG's layers and user-defined layers as decentralized policies."""

import subprocess
import sys
import warnings
from dataclasses import replace
from itertools import cycle

import pytest
import torch

import flockwise as fw
from flockwise.network.channel import Broadcast, Channel
from flockwise.network.network import Network
from flockwise.ops.search import build_radius_graph
from tests.support.exported_agents import assert_session_matches_simulator, export_unguarded
from tests.support.rollouts import apply_condition, collect_steps, replay_outputs

with warnings.catch_warnings(action="ignore"):
    from torch_geometric import nn as pyg
    from torch_geometric.utils import add_self_loops

MAIN_LAYERS = ["SAGEConv", "GraphConv", "GATv2Conv", "GINConv", "EdgeConv"]
OTHER_LAYERS = [
    *("AGNNConv", "CGConv", "FeaStConv", "FiLMConv", "GATConv", "GCNConv", "GeneralConv", "GINEConv"),
    *("LEConv", "LGConv", "MFConv", "NNConv", "PointNetConv", "ResGatedGraphConv", "SimpleConv"),
    *("TransformerConv", "WLConvContinuous"),
]
MODELS = {
    **{layer: fw.Conv(layer=layer) for layer in MAIN_LAYERS + OTHER_LAYERS},
    "self loops": fw.Conv(layer="GATv2Conv", heads=2, options={"add_self_loops": True, "concat": True}),
    "max": fw.Conv(layer="SAGEConv", aggr="max"),
    "GMMConv": fw.Conv(layer="GMMConv", options={"kernel_size": 2}),
    "GENConv": fw.Conv(layer="GENConv", options={"norm": None}),
}
SPARSE_SCENARIO = fw.Collision(agents=14, steps=12, graph="radius", radius=3, density=0.1, link_loss=0.25)
IMPULSES = [(0, 0), (40, 40), (-40, -40), (40, -40)]
SMALL_SCENARIO = fw.Static(agents=12, steps=6)


class TutorialConv(pyg.MessagePassing):
    """A layer in the style of PyG's tutorial: not bipartite, and always with self loops."""

    def __init__(self, in_channels, out_channels):
        super().__init__(aggr="mean")
        self.linear = torch.nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        edge_index, _ = add_self_loops(edge_index, num_nodes=x.size(0))
        return self.propagate(edge_index, x=self.linear(x))


class CentredConv(TutorialConv):
    """A non-local layer, which subtracts the mean over all nodes."""

    def forward(self, x, edge_index):
        return super().forward(x - x.mean(0), edge_index)


class LearnedCentringConv(TutorialConv):
    """A layer that is local only while `centring_gain` has its initial value of zero."""

    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
        self.centring_gain = torch.nn.Parameter(torch.zeros(()))

    def forward(self, x, edge_index):
        return super().forward(x - self.centring_gain * x.mean(0), edge_index)


class EdgeIndexPolicy(fw.Policy):
    """A user-defined policy that passes `inbox.edge_index` to `layer`."""

    def __init__(self, scenario, layer):
        super().__init__(scenario)
        self.message_size = scenario.dimensions
        self.layer = layer

    def forward(self, observation, inbox, memory):
        action = self.layer((inbox.messages, observation.velocity), inbox.edge_index)
        return action, memory, observation.reference


def sample_normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def create_observation_and_inbox(policy, **changes):
    """Return the observation at step 1 of `policy.scenario` with `changes`, and random messages."""
    step = collect_steps("local", policy.scenario.replace(**changes), 1)[1]
    graph = step.network.graph
    sent = Broadcast(sample_normal(graph.nodes, policy.message_size), graph.degrees, None)
    network = replace(step.network, channel=replace(step.network.channel, in_flight=(sent,)))
    return step.observation, network.build_inbox(policy.message_size)


def create_checkpoint(model, scenario=SMALL_SCENARIO):
    weights = model.build(scenario, seed=5).state_dict()
    return fw.Checkpoint("test", scenario, model, fw.Dagger(), scenario.inputs, weights)


@pytest.mark.parametrize("name", MODELS)
def test_impulse_propagates_one_hop_per_step_up_to_layer_count(name):
    policy = MODELS[name].build(fw.Static(agents=7))
    positions = torch.stack([torch.arange(7.0), torch.zeros(7)], 1)[None]
    graph = build_radius_graph(positions, 1.0)

    def generate_actions(impulse):
        channel = Channel()
        memory = None
        for step in range(10):
            readings = 10 * sample_normal(7, 2)
            readings[0] += impulse if step == 4 else 0
            network = Network(graph, step, channel, {"offsets": positions})
            action, memory = policy.act(fw.Observation(readings, readings), network, memory)
            channel = channel.add_broadcast(Broadcast(policy.get_messages(memory), graph.degrees, None))
            yield action

    # Several impulses, because a ReLU can map any single impulse to zero.
    unperturbed, *perturbed = (
        torch.stack([*generate_actions(torch.tensor(impulse))]) for impulse in IMPULSES
    )
    is_changed = (torch.stack(perturbed) != unperturbed).any(0).any(-1)[4:]
    farthest_agents = [agents.nonzero().flatten().tolist()[-1:] for agents in is_changed]
    assert farthest_agents == [[0], [1], [2], [3], [], []]


@pytest.mark.parametrize("name", MODELS)
def test_lost_message_is_equivalent_to_missing_link(name):
    policy = MODELS[name].build(SPARSE_SCENARIO.replace(link_loss=0.5, radius=5))
    observation, inbox = create_observation_and_inbox(policy)
    is_received = inbox.received[:, 0] > 0
    assert is_received.any() and not is_received.all()
    # Only the layers are under test, so the policy's inputs omit the sum over the beacons.
    policy = MODELS[name].build(policy.scenario, inputs=SMALL_SCENARIO.inputs)
    pruned_inbox = replace(
        inbox,
        **{
            field: getattr(inbox, field)[is_received]
            for field in ("receivers", "sender_degrees", "received", "ages")
        },
        sensed={"offsets": inbox.offsets[is_received]},
        buffer=inbox.buffer._replace(sources=inbox.buffer.sources[is_received]),
    )
    memory = torch.zeros(SPARSE_SCENARIO.agents, 0)
    torch.testing.assert_close(policy(observation, inbox, memory), policy(observation, pruned_inbox, memory))


@pytest.mark.parametrize("name", MODELS)
def test_gradients_are_finite_without_links(name):
    policy = MODELS[name].build(SPARSE_SCENARIO.replace(radius=0, steps=3))
    sum(step.cost() for step in fw.rollout(policy, policy.scenario.sample(2))).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in policy.parameters() if weight.grad is not None)


@pytest.mark.parametrize("layer", [*MAIN_LAYERS, TutorialConv])
def test_initialization_neither_reads_nor_changes_global_rng(layer):
    def build_weights(seed, global_seed):
        torch.manual_seed(global_seed)
        rng_state = torch.get_rng_state()
        policy = fw.Conv(layer=layer).build(SMALL_SCENARIO, seed)
        assert torch.equal(torch.get_rng_state(), rng_state)
        return torch.nn.utils.parameters_to_vector(policy.hops.parameters())

    with torch.random.fork_rng(devices=[]):
        assert torch.equal(build_weights(1, global_seed=0), build_weights(1, global_seed=9))
        assert not torch.equal(build_weights(1, global_seed=0), build_weights(2, global_seed=0))


@pytest.mark.parametrize(
    ("layer", "dimensions"), [*zip([*MAIN_LAYERS, "GCNConv", TutorialConv], cycle([2, 3]))]
)
def test_exported_layer_matches_simulator(layer, dimensions):
    scenario = SPARSE_SCENARIO if dimensions == 2 else SPARSE_SCENARIO.replace(dimensions=3, density=0.03)
    policy = fw.Conv(layer=layer, hops=2).build(scenario)
    session = export_unguarded(policy)
    assert {0, 1, 3} <= assert_session_matches_simulator(policy, session)
    faulty_scenario = apply_condition(
        "latency", apply_condition("stagger", apply_condition("reboots", scenario))
    )
    assert_session_matches_simulator(policy.with_scenario(faulty_scenario), session)


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_exported_edge_index_policy_matches_simulator(aggr):
    policy = EdgeIndexPolicy(SPARSE_SCENARIO, pyg.SAGEConv(2, 2, aggr=aggr))
    assert {0, 1, 3} <= assert_session_matches_simulator(policy, export_unguarded(policy))


def test_edge_index_contains_only_received_messages():
    policy = EdgeIndexPolicy(SPARSE_SCENARIO, pyg.SimpleConv(aggr="mean"))
    observation, inbox = create_observation_and_inbox(policy, radius=5)
    assert 0 < inbox.edge_index.shape[1] == inbox.received.sum() < len(inbox.received)
    mean = inbox.total(inbox.messages) / inbox.total(inbox.received).clamp_min(1)
    torch.testing.assert_close(policy(observation, inbox, None)[0], mean)


@pytest.mark.parametrize(
    ("model", "uses_offsets"),
    [
        (fw.Conv(layer="GATv2Conv"), True),
        (fw.Conv(layer="PointNetConv"), True),
        (fw.Conv(layer="GATv2Conv", offsets=False), False),
    ],
)
def test_offsets_affect_output_only_if_enabled(model, uses_offsets):
    policy = model.build(SMALL_SCENARIO)
    observation, inbox = create_observation_and_inbox(policy)
    mirrored = replace(inbox, sensed={"offsets": -inbox.offsets})
    is_unchanged = torch.equal(policy(observation, inbox, None)[0], policy(observation, mirrored, None)[0])
    assert is_unchanged != uses_offsets


def test_weights_are_initialized_near_identity_unless_disabled():
    def compute_identity_error(**settings):
        weight = fw.Conv(layer=TutorialConv, **settings).build(SMALL_SCENARIO).hops[0].layer.linear.weight
        return (weight - torch.eye(len(weight))).abs().max()

    assert compute_identity_error() < 0.1 < 0.5 < compute_identity_error(near_identity=False)


def test_attention_heads_add_parameters_but_not_message_size():
    single_head = fw.Conv(layer="GATv2Conv").build(SMALL_SCENARIO)
    four_heads = fw.Conv(layer="GATv2Conv", heads=4).build(SMALL_SCENARIO)
    assert four_heads.parameter_count > single_head.parameter_count
    assert four_heads.message_size == single_head.message_size


def test_aggregation_setting_changes_output():
    steps = collect_steps("local", SMALL_SCENARIO)
    outputs = [
        replay_outputs(fw.Conv(layer="SAGEConv", aggr=aggr).build(SMALL_SCENARIO), steps)
        for aggr in ("mean", "max")
    ]
    assert not torch.equal(*outputs)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"layer": "TAGConv"}, "more than its inbox"),
        ({"layer": "GatedGraphConv", "options": {"num_layers": 2}}, "more than its inbox"),
        ({"layer": "GCNConv", "options": {"normalize": True}}, "more than its inbox"),
        ({"layer": "GENConv"}, "more than its inbox"),
        ({"layer": CentredConv}, "more than its inbox"),
        ({"layer": LearnedCentringConv}, "more than its inbox"),
        ({"layer": "ChebConv", "options": {"K": 1}}, "ignores the neighbours"),
        ({"layer": "GATConv", "options": {"dropout": 0.5}}, "dropout"),
        ({"layer": "SuperGATConv"}, "stores tensors"),
        ({"layer": "GMMConv"}, "cannot be built.*kernel_size.*model.options"),
        ({"layer": "SAGEConv", "heads": 2}, "cannot be built.*heads"),
        ({"layer": "PPFConv"}, "needs more than an inbox.*normal"),
        ({"layer": "GATv3Conv"}, "unknown layer"),
        ({"layer": torch.nn.Linear}, "subclass of PyG's MessagePassing"),
        ({"layer": type("GCNConv", (TutorialConv,), {})}, "rename yours"),
        ({"options": {"act": torch.tanh}}, "model.options"),
    ],
)
def test_incompatible_layer_raises_one_line_error(settings, reason):
    with pytest.raises(fw.FlockwiseError, match=reason) as error:
        fw.Conv(**settings).build(SMALL_SCENARIO)
    assert "\n" not in str(error.value)


def test_every_pyg_layer_simulates_or_raises_flockwise_error():
    supported_layers = set()
    for layer in pyg.conv.__all__:
        try:
            policy = fw.Conv(layer=layer, hops=1).build(SMALL_SCENARIO)
        except fw.FlockwiseError:
            continue
        assert fw.simulate(policy).cost.isfinite().all()
        supported_layers.add(layer)
    assert supported_layers >= {*MAIN_LAYERS, *OTHER_LAYERS}


@pytest.mark.parametrize("model", [fw.Conv(layer=TutorialConv), MODELS["self loops"], MODELS["GENConv"]])
def test_checkpoint_round_trip_preserves_actions(model):
    create_checkpoint(model).save("conv.ckpt")
    assert fw.load_checkpoint("conv.ckpt").model == model
    actions = fw.simulate(fw.load_policy("conv.ckpt")).actions
    assert torch.equal(actions, fw.simulate(model.build(SMALL_SCENARIO, seed=5)).actions)


@pytest.mark.parametrize("name", ["untrusted", "untrusted.Layer", "untrusted:Layer"])
def test_stored_layer_name_is_not_imported(name, tmp_path, monkeypatch):
    (tmp_path / "untrusted.py").write_text("class Layer: pass")
    monkeypatch.syspath_prepend(tmp_path)
    replace(create_checkpoint(fw.Conv()), model=fw.Conv(layer=name)).save("conv.ckpt")
    with pytest.raises(fw.FlockwiseError, match="unknown layer"):
        fw.load_policy("conv.ckpt")
    assert "untrusted" not in sys.modules


def test_layer_name_resolves_to_latest_definition():
    earlier = type("Redefined", (TutorialConv,), {})
    later = type("Redefined", (TutorialConv,), {})
    assert fw.Conv(layer=later) == fw.Conv(layer="Redefined")
    assert type(fw.Conv(layer="Redefined").build(SMALL_SCENARIO).hops[0].layer) is later
    with pytest.raises(fw.FlockwiseError, match="another class"):
        fw.Conv(layer=earlier)


@pytest.mark.parametrize("layer", MAIN_LAYERS)
def test_additional_inputs_are_initialized_with_zero_weight(layer):
    checkpoint = create_checkpoint(MODELS[layer])
    original = checkpoint.policy()
    widened = checkpoint.policy(SPARSE_SCENARIO)
    assert widened.parameter_count > original.parameter_count
    expected = fw.simulate(original.with_scenario(SPARSE_SCENARIO)).actions
    torch.testing.assert_close(fw.simulate(widened).actions, expected, atol=1e-4, rtol=0)


def test_pyg_is_imported_lazily_and_without_warnings():
    """Warnings are errors here, because a later torch release may print a deprecation that is now hidden."""
    program = """
import sys, flockwise as fw
from flockwise.config.registry import MODELS
MODELS.get_settings_class("conv")(layer="GATv2Conv")
assert "torch" not in sys.modules
model = fw.Conv(layer="GATv2Conv")
fw.Gnn().build(fw.Static())
assert "torch_geometric" not in sys.modules
fw.simulate(model.build(fw.Static(agents=5, steps=3)))
"""
    result = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
