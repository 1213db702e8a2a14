"""An independent, dense float64 NumPy implementation of four scenarios and the classical controllers.

`run_episode` is deterministic: it takes the initial state, the references and the `Faults`. As a script, this
module samples episodes and writes them in the format of `tests/regression/cases/`:

    python tests/support/reference.py collision consensus collision-consensus.npz --dimensions 3
"""

import argparse
import math
from dataclasses import dataclass, field

import numpy as np

NEVER = 10**9
MAX_FLOCKING_GAIN = 100
REPULSION_RANGE = 1.0
RING_SPACING = 1.05
RING_JITTER = 0.475
FLOCKING_SPEED = 3.0
DEVIATION_PER_NORM = {2: math.sqrt(2 / math.pi), 3: math.sqrt(math.pi / 8)}


@dataclass(frozen=True)
class Settings:
    """The scenario settings, with the lab's defaults. Gaussian scales are expected norms."""

    name: str
    sample_time: float = 0.1
    max_acceleration: float = 3.0
    max_speed: float | None = None
    limit: str = "norm"
    launch: str = "flying"
    graph: str = "nearest"
    degree: int = 2
    radius: float = 2.0
    density: float = 0.005
    energy_weight: float = 1.0
    initial_reference: float = 1.0
    reference_acceleration: float = 1.0
    reference_bias: float = 4.0
    velocity_bias: float = 1.0
    potential_range: float = 10.0
    reference_distance: float = 2.0
    potential_weight: float = 1.0
    printed_potential: bool = False
    hops: int = 4


def build_settings(name, **changes):
    """Return the defaults of the scenario `name`, with `changes` applied."""
    flocking = {"sample_time": 0.01, "max_acceleration": 10.0, "limit": "axis", "graph": "radius"}
    defaults = flocking if name == "flocking" else {}
    return Settings(name, **defaults | changes)


@dataclass(frozen=True)
class Faults:
    """The lifecycle events, link delays and packet losses of one episode."""

    start_step: np.ndarray  # [agent]: the first step at which it is alive
    reboot_step: np.ndarray  # [agent]: the step at which its memory is reset
    dropout_step: np.ndarray  # [agent]: the first step at which it has dropped out
    delays: np.ndarray  # [receiver, sender]: steps, in addition to the one-step transmission
    lost: np.ndarray  # [step, receiver, sender]

    @classmethod
    def create_empty(cls, steps, agents):
        """Return the faults of an episode with no event, delay or loss."""
        return cls(
            start_step=np.zeros(agents, int),
            reboot_step=np.full(agents, NEVER),
            dropout_step=np.full(agents, NEVER),
            delays=np.zeros((agents, agents), int),
            lost=np.zeros((steps, agents, agents), bool),
        )

    def is_alive(self, step):
        """Return the mask [agent] of the agents that have started and not dropped out at `step`."""
        return (self.start_step <= step) & (step < self.dropout_step)

    def is_first_step(self, agent, step):
        """Return whether `agent` starts or reboots at `step`."""
        return step in (self.start_step[agent], self.reboot_step[agent])


@dataclass
class Rollout:
    """The history of one episode. Each list has an entry for each simulated step."""

    settings: Settings
    faults: Faults
    references: np.ndarray | None  # [step, agent, axis]
    positions: list = field(default_factory=list)
    velocities: list = field(default_factory=list)
    links: list = field(default_factory=list)
    actions: list = field(default_factory=list)
    step_costs: list = field(default_factory=list)
    memory: dict = field(default_factory=dict)  # the broadcast state, by (agent, step)

    @property
    def cost(self):
        """The sum of the step costs in flocking, and their mean in the other scenarios."""
        total = sum(self.step_costs)
        return total if self.settings.name == "flocking" else total / len(self.step_costs)

    def get_neighbours(self, agent, step):
        """Return the indices of the agents that are linked to `agent` at `step`."""
        return np.flatnonzero(self.links[step][agent])

    def get_arrivals(self, agent, step):
        """Return (sender, step of computation) for each message that `agent` receives at `step`."""
        arrivals = []
        for sender in self.get_neighbours(agent, step):
            sent_step = step - 1 - self.faults.delays[agent, sender]
            was_sent = sent_step >= 0 and self.faults.is_alive(sent_step)[sender]
            if was_sent and not self.faults.lost[step, agent, sender]:
                arrivals.append((sender, sent_step))
        return arrivals

    def compute_ages(self, step):
        """Return each message's age [receiver, sender] in steps, or 1 where none is received."""
        ages = np.ones_like(self.faults.delays)
        for agent in range(len(ages)):
            for sender, sent_step in self.get_arrivals(agent, step):
                ages[agent, sender] = step - sent_step
        return ages

    def get_received_degree(self, agent, sender, step):
        """Return the degree of `sender` that `agent` receives at `step`, after the link's delay."""
        beacon_step = max(step - self.faults.delays[agent, sender], 0)
        return max(self.links[beacon_step][sender].sum(), 1)

    def measure_separation(self, first_step=0):
        """Return the minimum distance between two agents, alive or not, from `first_step` on."""
        return min(compute_distances(positions).min() for positions in self.positions[first_step:])


def compute_distances(positions):
    """Return the pairwise distances [agent, agent] of `positions`, with an infinite diagonal."""
    distances = np.linalg.norm(positions[:, None] - positions[None], axis=-1)
    np.fill_diagonal(distances, np.inf)
    return distances


def build_adjacency(settings, positions, alive):
    """Return the symmetric adjacency matrix [agent, agent] of the agents that are `alive`."""
    distances = compute_distances(positions)
    adjacency = np.zeros(distances.shape, bool)
    for agent in np.flatnonzero(alive):
        others = [other for other in np.flatnonzero(alive) if other != agent]
        if settings.graph == "radius":
            selected = [other for other in others if distances[agent, other] <= settings.radius]
        else:
            ranked = sorted((distances[agent, other], other) for other in others)
            selected = [other for _, other in ranked[: settings.degree]]
        adjacency[agent, selected] = True
    return adjacency | adjacency.T


def clip_vector(vector, bound, limit):
    """Return `vector` with its norm or each component, according to `limit`, at most `bound`."""
    if limit == "axis":
        return np.clip(vector, -bound, bound)
    length = np.linalg.norm(vector)
    return vector if length <= bound else vector * bound / length


def limit_action(settings, desired_action, velocity):
    """Return `desired_action` within the acceleration and speed limits of `settings`."""
    action = clip_vector(desired_action, settings.max_acceleration, settings.limit)
    if settings.max_speed is None:
        return action
    next_velocity = clip_vector(velocity + settings.sample_time * action, settings.max_speed, settings.limit)
    return clip_vector(
        (next_velocity - velocity) / settings.sample_time, settings.max_acceleration, settings.limit
    )


def estimate_centralized(rollout, agent, step):
    """Return the mean reading of all live agents."""
    return rollout.references[step][rollout.faults.is_alive(step)].mean(0)


def estimate_local(rollout, agent, step):
    """Return the reading of `agent`."""
    return rollout.references[step, agent]


def estimate_averaging(rollout, agent, step):
    """Return the mean over the hops of the mean reading in each hop's set of (agent, step) pairs."""
    hops = [set() for _ in range(rollout.settings.hops)]
    for sender, sent_step in rollout.get_arrivals(agent, step):
        hops[0].add((sender, sent_step))
        for hop in range(1, len(hops)):
            hops[hop] |= rollout.memory[sender, sent_step][hop - 1]
    rollout.memory[agent, step] = hops
    means = [
        np.mean([rollout.references[source_step, source] for source, source_step in hop], 0)
        for hop in hops
        if hop
    ]
    return np.mean(means, 0) if means else rollout.references[step, agent]


def update_consensus(rollout, agent, step, initial):
    """Return the dynamic consensus estimate with Metropolis weights, which starts at `initial`."""
    if rollout.faults.is_first_step(agent, step):
        estimate = initial
    else:
        previous = rollout.memory[agent, step - 1]
        estimate = previous + rollout.references[step, agent] - rollout.references[step - 1, agent]
        degree = len(rollout.get_neighbours(agent, step))
        for sender, sent_step in rollout.get_arrivals(agent, step):
            weight = 1 / (1 + max(degree, rollout.get_received_degree(agent, sender, step)))
            estimate = estimate + weight * (rollout.memory[sender, sent_step] - previous)
    rollout.memory[agent, step] = estimate
    return estimate


def estimate_consensus(rollout, agent, step):
    """Return the consensus estimate that is initialised with the agent's velocity."""
    return update_consensus(rollout, agent, step, rollout.velocities[step][agent])


def estimate_reading_consensus(rollout, agent, step):
    """Return the consensus estimate that is initialised with the agent's reading."""
    return update_consensus(rollout, agent, step, rollout.references[step, agent])


def estimate_flooding(rollout, agent, step):
    """Return the Bayes estimate from the first readings of all agents whose data `agent` has received."""
    if rollout.faults.is_first_step(agent, step):
        first_steps = {agent: step}
    else:
        first_steps = dict(rollout.memory[agent, step - 1])
        for message in rollout.get_arrivals(agent, step):
            for source, source_step in rollout.memory[message].items():
                first_steps[source] = max(source_step, first_steps.get(source, source_step))
    rollout.memory[agent, step] = first_steps

    settings = rollout.settings
    _, agents, dimensions = rollout.references.shape
    prior_weight = compute_precision(settings.initial_reference, dimensions)
    reading_weight = compute_precision(settings.reference_bias, dimensions)
    velocity_weight = (
        0 if settings.launch == "rest" else compute_precision(settings.velocity_bias, dimensions)
    )
    known_count = len(first_steps)
    readings = sum(rollout.references[source_step, source] for source, source_step in first_steps.items())
    velocities = sum(rollout.velocities[source_step][source] for source, source_step in first_steps.items())
    evidence = velocity_weight * velocities + reading_weight * readings
    true_reference = evidence / (prior_weight + known_count * (velocity_weight + reading_weight))
    change = rollout.references[step, agent] - rollout.references[first_steps[agent], agent]
    return (readings + (agents - known_count) * true_reference) / agents + change


def compute_precision(expected_norm, dimensions):
    """Return the inverse variance on each axis of a Gaussian vector with `expected_norm`."""
    return (expected_norm * DEVIATION_PER_NORM[dimensions]) ** -2


ESTIMATORS = {
    "centralized": estimate_centralized,
    "local": estimate_local,
    "averaging": estimate_averaging,
    "consensus": estimate_consensus,
    "reading_consensus": estimate_reading_consensus,
    "flooding": estimate_flooding,
}


def get_avoidance_offsets(rollout, controller, agent, step):
    """Return the position of `agent` minus that of each agent that `controller` avoids."""
    positions = rollout.positions[step]
    if controller == "centralized":
        return positions[agent] - np.delete(positions, agent, 0)
    return positions[agent] - positions[rollout.get_neighbours(agent, step)]


def compute_tracking_action(rollout, controller, agent, step):
    """Return the action of `agent` in a tracking scenario, before the limits."""
    settings = rollout.settings
    error = rollout.velocities[step][agent] - ESTIMATORS[controller](rollout, agent, step)
    action = -error / (settings.sample_time * (1 + settings.energy_weight))
    if settings.name != "collision":
        return action
    # The potential is d0² / d² ± log(d² / d0²) within range, and constant beyond.
    sign = -1 if settings.printed_potential else 1
    for offset in get_avoidance_offsets(rollout, controller, agent, step):
        squared_distance = offset @ offset
        if squared_distance <= settings.potential_range**2:
            gradient = (
                2 * offset * (sign / squared_distance - settings.reference_distance**2 / squared_distance**2)
            )
            action = action - settings.potential_weight / (2 * settings.sample_time) * gradient
    return action


def compute_flocking_action(rollout, controller, agent, step):
    """Return the action of `agent` in the flocking scenario, before the limits."""
    velocities = rollout.velocities[step]
    if controller == "centralized":
        live_velocities = velocities[rollout.faults.is_alive(step)]
        action = -min(len(live_velocities), MAX_FLOCKING_GAIN) * (velocities[agent] - live_velocities.mean(0))
    else:
        action = -(velocities[agent] - velocities[rollout.get_neighbours(agent, step)]).sum(0)
    for offset in get_avoidance_offsets(rollout, controller, agent, step):
        squared_distance = offset @ offset
        if squared_distance < REPULSION_RANGE**2:
            action = action + 2 * offset * (squared_distance**-2 + squared_distance**-1)
    return action


def compute_step_cost(rollout, step):
    """Return the cost at `step`, as a mean over the live agents."""
    settings = rollout.settings
    alive = rollout.faults.is_alive(step)
    if not alive.any():
        return 0.0
    velocities = rollout.velocities[step][alive]
    if settings.name == "flocking":
        return ((velocities - velocities.mean(0)) ** 2).sum(1).mean()
    errors = velocities - rollout.references[step][alive].mean(0)
    changes = settings.sample_time * rollout.actions[step][alive]
    return ((errors**2).sum(1) + settings.energy_weight * (changes**2).sum(1)).mean() / 2


def run_episode(settings, controller, positions, velocities, references, faults):
    """Simulate `len(faults.lost)` steps from `positions` and `velocities`, [agent, axis] each.

    `references` is [step, agent, axis], or None for flocking.
    """
    positions = np.asarray(positions, float)
    velocities = np.asarray(velocities, float)
    if settings.launch == "rest":
        velocities = np.zeros_like(velocities)
    rollout = Rollout(settings, faults, None if references is None else np.asarray(references, float))
    compute_action = compute_flocking_action if settings.name == "flocking" else compute_tracking_action
    sample_time = settings.sample_time
    for step in range(len(faults.lost)):
        alive = faults.is_alive(step)
        rollout.positions.append(positions)
        rollout.velocities.append(velocities)
        rollout.links.append(build_adjacency(settings, positions, alive))
        actions = np.zeros_like(velocities)
        for agent, velocity in enumerate(velocities):
            if alive[agent]:
                actions[agent] = limit_action(
                    settings, compute_action(rollout, controller, agent, step), velocity
                )
            elif step >= faults.dropout_step[agent]:
                actions[agent] = clip_vector(
                    -velocity / sample_time, settings.max_acceleration, settings.limit
                )
        rollout.actions.append(actions)
        rollout.step_costs.append(compute_step_cost(rollout, step))
        if settings.name != "static":
            positions = positions + sample_time * velocities + sample_time**2 / 2 * actions
        velocities = velocities + sample_time * actions
    return rollout


def stack_rollouts(rollouts):
    """Return the arrays of a case file, [episode, step, agent, axis] each, and each episode's cost."""
    names = ("positions", "velocities", "references", "actions", "cost")
    return {
        name: np.array([getattr(rollout, name) for rollout in rollouts])
        for name in names
        if getattr(rollouts[0], name) is not None
    }


def sample_tracking_episode(settings, rng, steps, agents, dimensions):
    """Return the initial positions and velocities, and the references, of a tracking episode."""

    def sample_gaussian(expected_norm, count):
        return rng.normal(0, expected_norm * DEVIATION_PER_NORM[dimensions], (count, dimensions))

    shape = np.array([2.0] + [1.0] * (dimensions - 1))
    box = shape * (agents / settings.density / shape.prod()) ** (1 / dimensions)
    positions = rng.uniform(0, box, (agents, dimensions))
    changes = settings.sample_time * sample_gaussian(settings.reference_acceleration, steps - 1)
    true_references = np.vstack([sample_gaussian(settings.initial_reference, 1), changes]).cumsum(0)
    velocities = true_references[0] + sample_gaussian(settings.velocity_bias, agents)
    references = true_references[:, None] + sample_gaussian(settings.reference_bias, agents)
    return positions, velocities, references


def sample_flocking_episode(rng, agents, dimensions):
    """Return positions on jittered rings, velocities, and None for the references."""
    slots = []
    ring = 0
    while len(slots) < agents:
        ring += 1
        count = math.floor(2 * math.pi * ring)
        slots += [(RING_SPACING * ring, 2 * math.pi * slot / count) for slot in range(count)]
    radii, angles = np.array(slots[:agents]).T
    radial_jitter, tangential_jitter, heights = rng.uniform(-RING_JITTER, RING_JITTER, (3, agents))
    angles = angles + tangential_jitter / radii
    radii = radii + radial_jitter
    positions = np.stack([radii * np.cos(angles), radii * np.sin(angles), heights], 1)
    individual = rng.uniform(-FLOCKING_SPEED, FLOCKING_SPEED, (agents, dimensions))
    common = rng.uniform(-FLOCKING_SPEED, FLOCKING_SPEED, dimensions)
    return positions[:, :dimensions], individual + common, None


def main(arguments=None):
    """Simulate sampled episodes, and write them to the file `out`."""
    parser = argparse.ArgumentParser(description="Write a reference case.")
    parser.add_argument("scenario", choices=["static", "mobile", "collision", "flocking"])
    parser.add_argument("controller", choices=list(ESTIMATORS))
    parser.add_argument("out")
    parser.add_argument("--episodes", type=int, default=2)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--agents", type=int, default=16)
    parser.add_argument("--dimensions", type=int, choices=[2, 3], default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.scenario == "flocking" and options.controller not in ("centralized", "local"):
        parser.error("flocking has only the centralized and local controllers")

    settings = build_settings(options.scenario)
    rng = np.random.default_rng(options.seed)
    faults = Faults.create_empty(options.steps, options.agents)
    rollouts = []
    for _ in range(options.episodes):
        if options.scenario == "flocking":
            start = sample_flocking_episode(rng, options.agents, options.dimensions)
        else:
            start = sample_tracking_episode(settings, rng, options.steps, options.agents, options.dimensions)
        # Round to float32 first, so that the rollout starts from the stored values.
        start = [None if array is None else array.astype(np.float32) for array in start]
        rollouts.append(run_episode(settings, options.controller, *start, faults))
    np.savez(
        options.out, **{name: array.astype(np.float32) for name, array in stack_rollouts(rollouts).items()}
    )


if __name__ == "__main__":
    main()
