"""The dataset of imitation learning: trajectories whose steps are labelled with the expert's actions."""

import copy
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from flockwise.checkpoints.trajectory import BYTES_PER_AXIS, Trajectory
from flockwise.config.methods import MethodSettings
from flockwise.controllers.policy import Policy, Stages
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.limits import require_memory
from flockwise.simulation.recording import simulate
from flockwise.simulation.rollout import Override, Step, rollout
from flockwise.training.batches import (
    ACTIONS_KEY,
    Batch,
    Batches,
    count_windows,
    episodes_in,
    repeat_per_window,
    require_gradient_memory,
)
from flockwise.training.cache import load_expert_trajectories
from flockwise.training.source import Source
from flockwise.world.episodes import Episodes

EPISODE_NUMBERS_PER_ITERATION = 2**24
OVERHEAD_ITERATIONS = 3  # the expert's iteration, and two temporary copies while one is being built
BYTES_PER_FLOAT = 4
SHUFFLE_STREAM = 1  # distinguishes the generator that shuffles an iteration from an epoch's generator


class Demonstrations(Batches):
    """Batches for imitation. Iteration 0 has the expert's rollouts, and each DAgger iteration the policy's.

    For a policy with `stages`, a batch has shuffled agent-steps: `inputs` [agent-steps, F] and `labels`
    [agent-steps, d]. For any other policy it has whole episodes, with their recorded actions.

    `dagger_iterations` is the expected number of DAgger iterations, for the memory check before training.
    """

    def __init__(self, source: Source, method: MethodSettings, dagger_iterations: int) -> None:
        super().__init__(source, method)
        scenario = source.scenario
        if not scenario.has_expert:
            raise FlockwiseError(
                f"scenario '{scenario.name}' has no expert to imitate; use method=closed_loop"
            )
        self.iterations: list[Batch] = []
        self._stages = source.policy.stages() if source.policy else None
        byte_count = self._estimate_iteration_bytes() * (dagger_iterations + OVERHEAD_ITERATIONS)
        require_memory(byte_count, "the training data", "lower method.episodes or scenario.agents")
        if not self._stages:
            require_gradient_memory(scenario, method)

    def prepare(self) -> None:
        """Write the expert's trajectories to the cache."""
        self._load_expert_trajectories()

    def count(self, epoch: int) -> int:
        """Return the number of training steps in `epoch`, which is the same for all epochs."""
        if self._stages:
            return self.method.row_updates
        return self.method.episode_updates * count_windows(self.source.scenario, self.method.window)

    def iterate_epoch(self, epoch: int) -> Iterator[Batch]:
        """Yield the batches of `epoch`, each sampled from one random iteration."""
        self._ensure_expert_iteration()
        rng = self.source.create_rng(epoch)
        for _ in range(self.method.row_updates if self._stages else self.method.episode_updates):
            iteration = self.iterations[rng.integers(len(self.iterations))]
            if self._stages:
                # Each iteration is already shuffled, so a batch is a slice and needs no copy.
                row_count = self.method.batch_rows
                start = rng.integers(max(1, len(iteration["labels"]) - row_count + 1))
                yield {name: tensor[start : start + row_count] for name, tensor in iteration.items()}
            else:
                indices = rng.permutation(len(iteration["keys"]))[: self.method.batch_episodes]
                batch = {name: tensor[indices] for name, tensor in iteration.items()}
                yield from repeat_per_window(batch, count_windows(self.source.scenario, self.method.window))

    def aggregate_rollouts(self, policy: Policy, snapshots: list[Mapping[str, Tensor]]) -> None:
        """Add an iteration for each `state_dict` of `policy` in `snapshots` that does not have one yet."""
        self._ensure_expert_iteration()
        source = self.source
        for weights in snapshots[len(self.iterations) - 1 :]:
            snapshot = copy.deepcopy(policy)
            snapshot.load_state_dict(weights)
            episodes = source.sample(
                len(self.iterations) * EPISODE_NUMBERS_PER_ITERATION, self.method.episodes
            )
            if stages := snapshot.stages():  # no trajectory needs to be recorded
                self._add_shuffled_iteration(_run_stages(stages, episodes.to(source.device)))
            else:
                self.iterations.append(self._create_batch(simulate(snapshot, episodes, device=source.device)))

    def _estimate_iteration_bytes(self) -> int:
        scenario = self.source.scenario
        if self._stages:
            input_size = self._stages.collector.message_size + scenario.input_size(scenario.inputs)
            agent_step_bytes = BYTES_PER_FLOAT * (input_size + scenario.dimensions)
        else:
            agent_step_bytes = BYTES_PER_AXIS * scenario.dimensions
        return self.method.episodes * scenario.steps * scenario.agents * agent_step_bytes

    def _ensure_expert_iteration(self) -> None:
        """Add iteration 0 from this process's shard of the expert's trajectories, unless it exists."""
        if self.iterations:
            return
        shard = self.source.get_shard(0, self.method.episodes)
        batch = self._create_batch(self._load_expert_trajectories()[shard.start : shard.stop])
        if self._stages:
            batch = {name: tensor.to(self.source.device) for name, tensor in batch.items()}
            steps = rollout(
                self._stages.collector, episodes_in(batch), override=create_replay_override(batch)
            )
            self._add_shuffled_iteration(steps)
        else:
            self.iterations.append(batch)

    def _load_expert_trajectories(self) -> Trajectory:
        """Return the expert's trajectories for the shards of all processes."""
        source = self.source
        numbers = range(source.processes * len(source.get_shard(0, self.method.episodes)))
        return load_expert_trajectories(source.scenario, numbers, source.seed, source.device, source.cache)

    def _create_batch(self, trajectory: Trajectory) -> Batch:
        assert trajectory.actions is not None
        return trajectory.start(self.source.scenario).to_tensors() | {ACTIONS_KEY: trajectory.actions}

    @torch.no_grad()
    def _add_shuffled_iteration(self, steps: Iterator[Step]) -> None:
        """Label the collector's outputs in `steps`, and add them as an iteration of shuffled agent-steps."""
        inputs, labels = map(torch.cat, zip(*map(label_step, steps), strict=True))
        if not len(labels):
            raise FlockwiseError(
                "no agent is ever alive in the training episodes; "
                f"lower scenario.stagger={self.source.scenario.stagger:g}"
            )
        permutation = self.source.create_rng(len(self.iterations), SHUFFLE_STREAM).permutation(len(inputs))
        order = torch.from_numpy(permutation).to(inputs.device)
        self.iterations.append(
            {"inputs": inputs.index_select(0, order), "labels": labels.index_select(0, order)}
        )


def create_replay_override(batch: Batch) -> Override:
    """Return a rollout override that applies the actions recorded in `batch`, for teacher forcing."""
    actions = batch[ACTIONS_KEY]
    return lambda state, _: actions[:, state.step]


def label_step(step: Step) -> tuple[Tensor, Tensor]:
    """Return the controller's output [agents, F] and the expert's action [agents, d] for active agents."""
    scenario = step.scenario
    controls = scenario.compute_controls(step.state, scenario.expert(step.state))
    labels = scenario.compute_accelerations(step.state, controls).flatten(0, 1)
    if step.state.alive is None:
        return step.output, labels
    alive = step.state.alive.flatten()
    return step.output[alive], labels[alive]


def _run_stages(stages: Stages, episodes: Episodes) -> Iterator[Step]:
    """Run the policy that consists of `stages`. Each step's `output` is the input of `stages.readout`."""
    return rollout(stages.collector, episodes, override=lambda _, features: stages.readout(features))
