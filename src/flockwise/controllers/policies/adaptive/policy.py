"""The adaptive agent's step: consensus, the component's size, the blend and the steering."""

import torch
from torch import Tensor

from flockwise.config.models import AdaptiveSettings
from flockwise.controllers.policies.adaptive.blend import compute_target
from flockwise.controllers.policies.adaptive.component import update_election, update_mass
from flockwise.controllers.policies.adaptive.consensus import update_estimates
from flockwise.controllers.policies.adaptive.evidence import collect_evidence, compute_first_mean
from flockwise.controllers.policies.adaptive.gates import GateNetwork
from flockwise.controllers.policies.adaptive.healing import compute_correction
from flockwise.controllers.policies.adaptive.links import Links
from flockwise.controllers.policies.adaptive.memory import (
    LocalState,
    Message,
    count_rows,
    pack_fields,
    unpack_memory,
    unpack_message,
)
from flockwise.controllers.policies.repulsion import Repulsion
from flockwise.controllers.policy import Policy
from flockwise.network.inbox import Inbox
from flockwise.scenarios.features import OFFSET_FEATURES
from flockwise.scenarios.task import Task
from flockwise.world.motion import clip_vectors, squared_norm
from flockwise.world.state import Observation

MAX_GAIN = 0.95  # of consensus and of momentum; 1 is the limit of stability
REPULSION_SPEED = 1.8  # safe distances per second
MAX_ERROR_SECONDS = 0.6  # at the acceleration limit; more could outweigh the repulsion, and is no faster


class AdaptivePolicy(Policy):
    """The policy of `Adaptive`. Its memory is its last `Message` and its `LocalState`."""

    def __init__(
        self, settings: AdaptiveSettings, scenario: Task, inputs: tuple[str, ...], random: torch.Generator
    ) -> None:
        super().__init__(scenario)
        self.settings = settings
        self.message_size = count_rows(Message.get_shapes(scenario))
        self.network = GateNetwork(settings.width, random)
        self.repulsion = None if OFFSET_FEATURES.keys().isdisjoint(inputs) else Repulsion(anticipate=False)

    @property
    def memory_size(self) -> int:  # type: ignore[override]
        """The memory size, which depends on `scenario.sample_time` through the history of readings."""
        return self.message_size + count_rows(LocalState.get_shapes(self.scenario))

    def forward(
        self, observation: Observation, inbox: Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Update the estimates from `inbox`, and steer toward their blend."""
        scenario, agent_count = self.scenario, self.scenario.agents
        velocity, reading = (vectors.T for vectors in observation.get_velocity_and_reference())
        sent, state = unpack_memory(memory.T, scenario, velocity, reading)
        received = unpack_message(inbox.messages.T, scenario)
        links = Links(inbox, has_started=state.steps > 0)

        # The fraction only has to differ between agents. This choice needs no ID, and is rotation-invariant.
        distance = squared_norm(reading - state.first_velocity, 0).sqrt()
        election = update_election(inbox, sent, received, state, distance - distance.floor(), agent_count)
        mass, mass_momentum = update_mass(links, sent, received, state, election, agent_count)
        state = links.record_quality(state)
        correction = compute_correction(links, sent, received, state, election.swarm_steps, agent_count)
        estimates, total_correction, momenta = update_estimates(
            links, sent, received, state, reading, self.settings.healing * correction
        )
        state = state._replace(
            momenta=momenta,
            lost_fraction=links.lost_fraction,
            mass_momentum=mass_momentum,
            is_leader=election.is_leader,
            term_steps=election.term_steps,
            steps=state.steps + 1,
            readings=torch.cat([reading[:, None], state.readings[:, :-1]], 1),
        )

        first_mean = compute_first_mean(estimates, state)
        variances = links.average_with_neighbors(sent.variances, received.variances)
        evidence = collect_evidence(estimates, first_mean, mass, variances, state, agent_count)
        gates = self.network(scenario, evidence, state, links)
        error = compute_target(scenario, estimates, first_mean, state, evidence, gates) - velocity
        action = (
            gates.steering_gain.sigmoid() / scenario.sample_time * self._add_repulsion(error, inbox, state)
        )

        # Momentum amplifies message loss, and diverges with any delayed link.
        max_inertia = (1 - 1 / state.steps) * state.delivery_ratio * (1 - election.has_delayed_link)
        inertias = MAX_GAIN * max_inertia * gates.inertias.sigmoid()
        state = state._replace(
            link_gains=MAX_GAIN * gates.link_gains.sigmoid(),
            # Random loss can still excite an oscillation. This bound damps it, whatever the gates are.
            inertias=inertias.minimum(1 / (1 + 2 * evidence.relative_momenta)),
        )
        message_rows = pack_fields(
            *Message(estimates, total_correction, election.key, mass, evidence.variances)
        )
        return action.T, pack_fields(message_rows, *state).T, message_rows.T

    def _add_repulsion(self, error: Tensor, inbox: Inbox, state: LocalState) -> Tensor:
        """Return the desired velocity change [d, agents]: the clipped `error` plus the repulsion."""
        if self.repulsion is None:
            return error
        scenario = self.scenario
        error = clip_vectors(error.T, MAX_ERROR_SECONDS * scenario.max_acceleration, scenario.limit).T
        # Without messages, neighbours do not agree on a velocity, so they need more range and strength.
        scale = 1 + 2 * (1 - state.delivery_ratio) ** 4
        force = self.repulsion.sum_forces(inbox, scenario, inbox.own(scale, dim=-1))
        return error + REPULSION_SPEED * scenario.safe_distance * scale * force
