"""Sensors other than the radio: they detect bodies, alive or not, and obstacles."""

from dataclasses import replace

import torch
from torch import Tensor

from flockwise.network.neighborhood import Detections
from flockwise.ops import random_streams
from flockwise.ops.scatter import gather
from flockwise.world.motion import MIN_SQUARED_DISTANCE, squared_norm
from flockwise.world.state import State


def detect_bodies(state: State, radius: float, is_sorted: bool) -> Detections:
    """Return the offset and relative velocity of every other agent within `radius`.

    `is_sorted` lists each agent's detections by index, so that their noise is the same for every search.
    """
    pairs = state.find_pairs(radius)
    pairs = pairs.sort_senders() if is_sorted else pairs
    vectors = pairs.compute_differences(state.positions), pairs.compute_differences(state.velocities)
    return Detections(pairs.receivers, pairs.nodes, *vectors, mask=pairs.mask)


def get_obstacle_points(state: State) -> Detections:
    """Return the noise-free output of the obstacle sensor, which is empty without obstacles."""
    if state.obstacle_points is not None:
        return state.obstacle_points
    graph = state.graph
    if state.capacities is None:
        return Detections(graph.receivers[:0], graph.nodes, state.velocities.flatten(0, 1)[:0])
    # One padding row, since compilers mishandle empty tensors.
    offsets = state.velocities.new_ones(1, state.velocities.shape[-1])
    return Detections(graph.receivers.new_zeros(1), graph.nodes, offsets, mask=offsets[:, 0] < 0)


def add_inactive_agents(
    points: Detections, state: State, max_distance: float, body_radius: float
) -> Detections:
    """Return `points` plus the nearest point of each agent that is not alive, and so sends no beacon."""
    if state.alive is None:
        return points
    pairs = state.find_pairs(max_distance + body_radius)
    pairs = pairs.select_edges(~state.alive.flatten()[pairs.senders]).sort_senders()
    offsets = find_nearest_ball_points(pairs.compute_differences(state.positions).T, body_radius)
    receivers, order = torch.cat([points.receivers, pairs.receivers]).sort(stable=True)
    mask = None if points.mask is None or pairs.mask is None else torch.cat([points.mask, pairs.mask])[order]
    offsets = gather(torch.cat([points.offsets.T, offsets], 1), order).T
    return Detections(receivers, points.observers, offsets, mask=mask)


def find_nearest_ball_points(centres: Tensor, radius: float) -> Tensor:
    """Return [d, balls]: the offset to each ball's nearest point, from the offsets to their `centres`."""
    return centres * torch.relu(1 - radius * (squared_norm(centres, 0) + MIN_SQUARED_DISTANCE).rsqrt())


def add_noise(detections: Detections, state: State, deviation: float, sensor: str) -> Detections:
    """Add white noise to each vector, seeded by the agent and the detection's index in its list."""
    if not deviation:
        return detections
    agent_keys = state.episodes.agent_keys.flatten()
    keys = random_streams.mix_keys(agent_keys[detections.receivers], detections.compute_ranks())

    def perturb_vectors(vectors: Tensor, purpose: str) -> Tensor:
        noise = random_streams.sample_normal(keys, f"{sensor} {purpose}", state.step, vectors.shape[1])
        return vectors + deviation * noise

    velocities = (
        None if detections.velocities is None else perturb_vectors(detections.velocities, "velocities")
    )
    return replace(detections, offsets=perturb_vectors(detections.offsets, "offsets"), velocities=velocities)
