"""Operating conditions for scenarios, and functions that run and inspect rollouts."""

from contextlib import contextmanager

import numpy as np
import torch

import flockwise as fw
from tests.support import reference

CONDITIONS = ["3-D", "latency", "stagger", "reboots", "dropouts", "rest", "max_speed", "loss"]
# Zero initial velocities would mask errors in how a controller uses them, hence the second entry.
COMBINED_CONDITIONS = ["all", "all but rest"]
COMPLETE_GRAPH = {"graph": "radius", "radius": 1e6}
NO_FAULTS = {"latency": 0, "link_loss": 0, "stagger": 0, "reboots": 0, "dropouts": 0}
SEPARATION_MARGIN = 1.6


def apply_condition(condition, scenario):
    """Return `scenario` with an entry of `CONDITIONS` or `COMBINED_CONDITIONS`; "lab" changes nothing."""
    settings = {
        "lab": {},
        "3-D": {"dimensions": 3},
        "latency": {"latency": 3 * scenario.sample_time},
        "stagger": {"stagger": 4 * scenario.sample_time},
        "reboots": {"reboots": 0.5},
        "dropouts": {"dropouts": 0.25},
        "rest": {"launch": "rest"},
        "max_speed": {"max_speed": 1.2},
        "loss": {"link_loss": 0.25},
    }
    settings["all"] = {key: value for name in CONDITIONS for key, value in settings[name].items()}
    settings["all but rest"] = settings["all"] | {"launch": "flying"}
    return scenario.replace(**settings[condition])


@contextmanager
def use_torch_threads(count):
    """Set torch's thread count to `count` within the context."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def sample_test_episodes(scenario, count):
    """Return the episodes that `evaluate` and `simulate` run for `episodes=count`."""
    return scenario.sample(count, stream=fw.Stream.TEST)


def collect_steps(name, scenario, episodes=2):
    """Return all steps of the classical controller `name`. `episodes` is a count or an `Episodes`."""
    episodes = sample_test_episodes(scenario, episodes) if isinstance(episodes, int) else episodes
    return list(fw.rollout(fw.classical(name, scenario), episodes))


def tabulate_links(step, name):
    """Return the inbox's attribute `name` as a dense array [episode, receiver, sender]; 0 without a link."""
    graph = step.network.graph
    table = np.zeros((graph.nodes, graph.agents), int)
    values = getattr(step.network.build_inbox(), name)[:, 0]
    table[graph.receivers.numpy(), graph.senders.numpy() % graph.agents] = values.numpy()
    return table.reshape(-1, graph.agents, graph.agents)


def extract_faults(scenario, episodes):
    """Return the `reference.Faults` that the simulator generates for each of `episodes`.

    Delays and losses each come from a separate rollout on the complete graph, with only that fault. They
    therefore cover every pair, and are independent of the rollout under test.
    """
    fault_free = scenario.replace(**COMPLETE_GRAPH | NO_FAULTS)
    episode_count = len(episodes)
    pair_shape = (scenario.agents, scenario.agents)
    delays = np.zeros((episode_count, *pair_shape), int)
    if scenario.latency:
        last_step = collect_steps("local", fault_free.replace(latency=scenario.latency), episodes)[-1]
        delays = (tabulate_links(last_step, "ages") - 1).clip(0)
    lost = np.zeros((episode_count, scenario.steps, *pair_shape), bool)
    if scenario.link_loss:
        steps = collect_steps("local", fault_free.replace(link_loss=scenario.link_loss), episodes)
        lost = np.stack([tabulate_links(step, "received") == 0 for step in steps], 1)
    event_steps = np.full((3, episode_count, scenario.agents), reference.NEVER)
    event_steps[0] = 0
    if lifecycle := scenario.reset(episodes).lifecycle:
        event_steps = torch.stack([lifecycle.start_step, lifecycle.reboot_step, lifecycle.dropout_step])
        event_steps = event_steps.clamp_max(reference.NEVER).long().numpy()
    return [reference.Faults(*arrays) for arrays in zip(*event_steps, delays, lost, strict=True)]


def build_reference_settings(scenario):
    """Return `reference.Settings` from the non-default fields of `scenario`, so defaults are tested too."""
    defaults = type(scenario)()
    fields = reference.Settings.__dataclass_fields__.keys() & type(scenario).model_fields.keys()
    changed = [name for name in fields if getattr(scenario, name) != getattr(defaults, name)]
    return reference.build_settings(scenario.name, **{name: getattr(scenario, name) for name in changed})


def build_reference_network(scenario, steps):
    """Return a `reference.Rollout` with only the faults and links of the first episode of `steps`."""
    faults = extract_faults(scenario, steps[0].state.episodes)[0]
    settings = build_reference_settings(scenario)
    links = [
        reference.build_adjacency(
            settings, step.state.positions[0].detach().numpy(), faults.is_alive(step.state.step)
        )
        for step in steps
    ]
    return reference.Rollout(settings, faults, None, links=links)


class PerturbedController(fw.Controller):
    """A wrapper that passes `perturb_inputs(observation, network)` to `controller`."""

    def __init__(self, controller, perturb_inputs):
        self.controller = controller
        self.perturb_inputs = perturb_inputs
        self.scenario = controller.scenario
        self.label = controller.label

    def act(self, observation, network, memory):
        return self.controller.act(*self.perturb_inputs(observation, network), memory)

    def get_messages(self, memory):
        return self.controller.get_messages(memory)


@torch.no_grad()
def replay_outputs(controller, steps):
    """Return the open-loop outputs [step, node, axis] of `controller` along the trajectory of `steps`."""
    replayed_steps = fw.rollout(
        controller, steps[0].state.episodes, override=lambda state, _: steps[state.step].output
    )
    return torch.stack([step.output for step in replayed_steps])


def compute_closed_loop_loss(policy, episodes):
    """Return the differentiable mean cost plus crowding penalty of `policy` on `episodes`."""
    scenario = policy.scenario
    return sum(
        step.cost().mean() + scenario.crowding(step.state, SEPARATION_MARGIN) / scenario.steps
        for step in fw.rollout(policy, episodes)
    )


def compute_mean_norm(vectors):
    """Return the mean Euclidean norm of `vectors` [..., d]."""
    return vectors.norm(dim=-1).mean().item()
