"""Exported agents control quadrotors in Crazyflow, which simulates the rotors and the Crazyflie's controller.

    python fly.py agent.onnx room.npz

`agent.onnx` is a 3-D export of `navigation` with its guard. Its metadata sets the latency, loss and stagger.
`room.npz` is a trajectory from `flockwise simulate`, which supplies the starts, goals and obstacles.
docs/robot.md has both commands.

Each agent controls a *setpoint*: a double integrator that its drone tracks. The agent observes the true state
of the other drones, as with motion capture. The guard's margin must cover the tracking error.
"""

import argparse
import json
import sys
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import onnxruntime
from crazyflow import Control, Drone, Dynamics, Sim

PHYSICS_RATE = 500  # Hz
HOVER_SECONDS = 3.0  # before an episode, for the rotors to spin up
SETTLING_SECONDS = 1.0  # an episode ends once all drones have been at their goals for this long
LEVEL_ATTITUDE = (0, 0, 0, 1, 0, 0, 0)  # the setpoint's quaternion and body rates
MIN_ARRIVAL_PERCENT = 99  # for exit status 0


class Packet(NamedTuple):
    """A message, with the step at which it was sent and the sender's neighbour count."""

    step: int
    degree: int
    message: np.ndarray


class Scene(NamedTuple):
    """The starts, goals and obstacles of one episode."""

    starts: np.ndarray
    goals: np.ndarray
    boxes: np.ndarray
    """[boxes, 7]: the centre, the side lengths and the yaw."""
    spheres: np.ndarray
    """[spheres, 4]: the centre and the radius."""

    def compute_obstacle_offsets(self, positions: np.ndarray) -> np.ndarray:
        """Return offsets [drones, obstacles, 3] from `positions` [drones, 3] to each obstacle."""
        rotations = np.exp(1j * self.boxes[:, 6])
        local_positions = rotate_about_z(positions[:, None] - self.boxes[:, :3], 1 / rotations)
        half_sides = self.boxes[:, 3:6] / 2
        to_boxes = rotate_about_z(local_positions.clip(-half_sides, half_sides) - local_positions, rotations)
        to_centers = self.spheres[:, :3] - positions[:, None]
        to_spheres = to_centers * (1 - self.spheres[:, 3] / compute_norms(to_centers)).clip(0)[..., None]
        return np.concatenate([to_boxes, to_spheres], 1)


def rotate_about_z(vectors: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Return `vectors` [..., 3] rotated about the z axis by `rotations`, which are unit complex numbers."""
    horizontal = (vectors[..., 0] + 1j * vectors[..., 1]) * rotations
    return np.stack([horizontal.real, horizontal.imag, vectors[..., 2]], -1)


def compute_norms(vectors: np.ndarray) -> np.ndarray:
    """Return the Euclidean norms of `vectors` along the last axis."""
    return np.linalg.norm(vectors, axis=-1)


class Episode:
    """The agents, the simulated radio and the metrics of one swarm."""

    def __init__(self, session: onnxruntime.InferenceSession, scene: Scene, seed: int) -> None:
        self.session = session
        self.scene = scene
        self.rng = np.random.default_rng(seed)
        metadata = session.get_modelmeta().custom_metadata_map
        self.settings = json.loads(metadata["settings"])
        self.sample_time = self.settings["sample_time"]
        self.zero_message = np.zeros(int(metadata["message_size"]))
        drone_count = len(scene.starts)

        self.setpoint_positions = scene.starts.copy()
        self.setpoint_velocities = np.zeros((drone_count, 3))
        self.memories = np.zeros((drone_count, int(metadata["memory_size"])))
        self.start_steps = self.rng.uniform(0, self.settings["stagger"], drone_count) / self.sample_time
        max_delay = round(self.settings["latency"] / self.sample_time)
        self.delays = self.rng.integers(0, max_delay, (drone_count, drone_count), endpoint=True)
        self.pending_packets = defaultdict(list)  # by arrival step
        self.latest_packets = {}  # by receiver and sender

        self.min_separation = np.inf
        self.min_clearance = np.inf
        self.max_tracking_error = 0.0
        self.is_at_goal = np.zeros(drone_count, bool)
        self.settled_seconds = 0.0
        self.elapsed_seconds = 0.0

    @property
    def is_finished(self) -> bool:
        """Whether all drones have been at their goals for `SETTLING_SECONDS`."""
        return self.settled_seconds >= SETTLING_SECONDS

    def compute_setpoints(self, step: int, positions: np.ndarray, velocities: np.ndarray) -> np.ndarray:
        """Run one step on the drones' true state, and return setpoints [drones, 9] for `cmdFullState`."""
        actions = np.zeros_like(self.setpoint_velocities)
        if self.is_finished:
            self.setpoint_velocities[:] = 0
        else:
            self.update_metrics(positions)
            self.latest_packets |= self.pending_packets.pop(step, [])
            for drone in np.flatnonzero(self.start_steps <= step):
                actions[drone] = self.run_agent(drone, step, positions, velocities)
        setpoints = np.concatenate([self.setpoint_positions, self.setpoint_velocities, actions], 1)
        sample_time = self.sample_time
        self.setpoint_positions += sample_time * self.setpoint_velocities + sample_time**2 / 2 * actions
        self.setpoint_velocities += sample_time * actions
        return setpoints

    def run_agent(self, drone: int, step: int, positions: np.ndarray, velocities: np.ndarray) -> np.ndarray:
        """Run the policy of `drone`, broadcast its message, and return its action.

        A drone that has not started hovers without transmitting, so only the guard's inputs include it.
        """
        position = self.setpoint_positions[drone]
        offsets = positions - position
        relative_velocities = velocities - self.setpoint_velocities[drone]
        is_other = np.arange(len(positions)) != drone
        is_in_range = compute_norms(offsets) <= self.settings["radius"]
        neighbors = np.flatnonzero(is_other & is_in_range & (self.start_steps <= step))
        packets = [self.latest_packets.get((drone, sender)) for sender in neighbors]
        messages = [packet.message if packet else self.zero_message for packet in packets]
        inputs = {
            "velocity": self.setpoint_velocities[drone],
            "goal": self.scene.goals[drone] - position,
            "memory": self.memories[drone],
            "offsets": offsets[neighbors],
            "relative_velocities": relative_velocities[neighbors],
            "degrees": [packet.degree if packet else 1 for packet in packets],
            "messages": np.reshape(messages, (len(packets), len(self.zero_message))),
            "received": [packet is not None for packet in packets],
            "ages": [step - packet.step if packet else 1 for packet in packets],
            "nearby_offsets": offsets[is_other],
            "nearby_velocities": relative_velocities[is_other],
            "obstacles": self.scene.compute_obstacle_offsets(position[None])[0],
        }
        input_feed = {
            tensor.name: np.asarray(inputs[tensor.name], "f4") for tensor in self.session.get_inputs()
        }
        action, self.memories[drone], message = self.session.run(None, input_feed)
        self.broadcast_packet(Packet(step, len(neighbors), message), drone, neighbors)
        return action

    def broadcast_packet(self, packet: Packet, sender: int, receivers: np.ndarray) -> None:
        """Queue `packet` for each of `receivers`, subject to random loss and each link's delay."""
        for receiver in receivers[self.rng.random(len(receivers)) >= self.settings["link_loss"]]:
            arrival_step = packet.step + 1 + self.delays[receiver, sender]
            self.pending_packets[arrival_step].append(((receiver, sender), packet))

    def update_metrics(self, positions: np.ndarray) -> None:
        """Update the metrics from `positions`, those of the drones rather than of their setpoints."""
        first, second = np.triu_indices(len(positions), 1)
        separations = compute_norms(positions[first] - positions[second])
        clearances = compute_norms(self.scene.compute_obstacle_offsets(positions))
        tracking_errors = compute_norms(positions - self.setpoint_positions)
        self.min_separation = separations.min(initial=self.min_separation)
        self.min_clearance = clearances.min(initial=self.min_clearance)
        self.max_tracking_error = tracking_errors.max(initial=self.max_tracking_error)
        self.is_at_goal = compute_norms(positions - self.scene.goals) <= self.settings["arrival_distance"]
        self.settled_seconds = self.settled_seconds + self.sample_time if self.is_at_goal.all() else 0.0
        self.elapsed_seconds += self.sample_time


def load_scenes(path: str) -> list[Scene]:
    """Return the scene of each episode in the trajectory file `path`."""
    with np.load(path) as file:
        starts = file["positions"][:, 0].astype(float)
        if "goals" not in file or starts.shape[-1] != 3:
            sys.exit(f"{path} is not a trajectory of navigation in 3-D")
        boxes = file.get("boxes", np.zeros((len(starts), 0, 7)))
        spheres = file.get("spheres", np.zeros((len(starts), 0, 4)))
        return [Scene(*arrays) for arrays in zip(starts, file["goals"], boxes, spheres, strict=True)]


def run_episodes(episodes: list[Episode], drone_model: str, max_seconds: float) -> None:
    """Simulate `episodes` as one batch of Crazyflow worlds, until all finish or `max_seconds` elapse."""
    starts = np.stack([episode.scene.starts for episode in episodes])
    batch_shape = starts.shape[:2]  # worlds, drones
    sample_time = episodes[0].sample_time
    substep_count = round(sample_time * PHYSICS_RATE)
    if not np.isclose(substep_count, sample_time * PHYSICS_RATE):
        sys.exit(f"sample_time={sample_time} is not a multiple of the physics step of {1 / PHYSICS_RATE} s")
    sim = Sim(*batch_shape, Drone(drone_model), Dynamics.first_principles, Control.state, freq=PHYSICS_RATE)
    sim.data = sim.data.replace(states=sim.data.states.replace(pos=sim.data.states.pos.at[:].set(starts)))
    attitudes = np.broadcast_to(LEVEL_ATTITUDE, (*batch_shape, len(LEVEL_ATTITUDE)))

    def track_setpoints(setpoints: np.ndarray) -> None:
        sim.state_control(np.concatenate([setpoints, attitudes], -1, dtype="f4"))
        sim.step(substep_count)

    for _ in range(round(HOVER_SECONDS / sample_time)):
        track_setpoints(np.concatenate([starts, np.zeros((*batch_shape, 6))], -1))
    for step in range(round(max_seconds / sample_time)):
        states = zip(episodes, np.asarray(sim.data.states.pos), np.asarray(sim.data.states.vel), strict=True)
        track_setpoints(np.stack([episode.compute_setpoints(step, *state) for episode, *state in states]))
        if all(episode.is_finished for episode in episodes):
            break


def summarize_episodes(episodes: list[Episode]) -> dict[str, float]:
    """Return the metrics of `episodes`, by label. A NaN distance counts as a violation."""
    safe_distance = episodes[0].settings["safe_distance"]
    return {
        "flights": len(episodes),
        "flights with a pair too near": sum(
            not episode.min_separation >= safe_distance for episode in episodes
        ),
        "flights that touched an obstacle": sum(
            not episode.min_clearance >= safe_distance / 2 for episode in episodes
        ),
        "drones at their goals (%)": 100 * np.mean([episode.is_at_goal for episode in episodes]),
        "nearest pair (m)": min(episode.min_separation for episode in episodes),
        "nearest obstacle (m)": min(episode.min_clearance for episode in episodes),
        "largest tracking error (m)": max(episode.max_tracking_error for episode in episodes),
        "median flight (s)": np.median([episode.elapsed_seconds for episode in episodes]),
        "longest flight (s)": max(episode.elapsed_seconds for episode in episodes),
    }


def main() -> None:
    """Run the episodes and print their metrics. Exit with status 1 on a collision or too few arrivals."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="the exported .onnx file")
    parser.add_argument("trajectory", help="a .npz file, whose episodes are used cyclically")
    parser.add_argument("--flights", type=int, default=50, help="the number of episodes")
    parser.add_argument("--seed", type=int, default=0, help="the first episode's seed for faults")
    parser.add_argument("--seconds", type=float, default=40.0, help="the maximum duration of an episode")
    parser.add_argument("--drone", default="cf21B_500", choices=[drone.value for drone in Drone])
    arguments = parser.parse_args()
    if arguments.flights < 1:
        parser.error(f"--flights={arguments.flights}: must be at least 1")

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(arguments.model, options)
    shapes = {tensor.name: tensor.shape for tensor in session.get_inputs()}
    if shapes.get("goal") != [3]:
        parser.error(f"{arguments.model} is not an export of navigation in 3-D")
    scenes = load_scenes(arguments.trajectory)
    episodes = [
        Episode(session, scenes[index % len(scenes)], arguments.seed + index)
        for index in range(arguments.flights)
    ]
    run_episodes(episodes, arguments.drone, arguments.seconds)

    metrics = summarize_episodes(episodes)
    for name, value in metrics.items():
        print(f"{name}: {value:.4g}")
    is_safe = not metrics["flights with a pair too near"] and not metrics["flights that touched an obstacle"]
    sys.exit(0 if is_safe and metrics["drones at their goals (%)"] >= MIN_ARRIVAL_PERCENT else 1)


if __name__ == "__main__":
    main()
