"""The program on one robot: from its pose, scan and received packets to `cmd_vel` and its own packet.

It uses nothing of the simulator. Vectors are in the map's frame, in metres and seconds.
"""

from typing import NamedTuple

import numpy as np
from agent import Agent
from planner import Route

PACKET_TIMEOUT_SECONDS = 1.0  # a robot that is silent for longer is only an obstacle in the scan
DISCOVERY_SECONDS = 0.6  # after power-on, in which a robot only transmits and listens
# In m. A hit belongs to another robot if it is this near to its outline, and not this near to a mapped wall.
BODY_TOLERANCE = 0.3
WALL_TOLERANCE = 0.08


class Readings(NamedTuple):
    """The sensor readings of one step."""

    position: np.ndarray
    heading: float
    speed: float
    """The forward speed, negative in reverse."""
    bearings: np.ndarray
    """The angles [hits] from the heading to the lidar's rays that hit something."""
    ranges: np.ndarray


class Packet(NamedTuple):
    """What a robot broadcasts after each step."""

    sender: int
    degree: int
    position: np.ndarray
    velocity: np.ndarray
    message: np.ndarray


class Robot:
    """One agent's memory, and the latest packet of each other robot."""

    def __init__(self, index: int, robot_count: int, agent: Agent, route: Route) -> None:
        self.index = index
        self.agent = agent
        self.route = route
        self.memory = np.zeros(agent.memory_size, np.float32)
        self.arrival_times = np.full(robot_count, -np.inf)
        self.degrees = np.zeros(robot_count)
        self.positions = np.zeros((robot_count, 2))
        self.velocities = np.zeros((robot_count, 2))
        self.messages = np.zeros((robot_count, agent.message_size))

    def receive_packet(self, packet: Packet, time: float) -> None:
        """Store `packet`, which arrived at `time` by this robot's clock."""
        sender = packet.sender
        self.arrival_times[sender] = time
        _, self.degrees[sender], self.positions[sender], self.velocities[sender], self.messages[sender] = (
            packet
        )

    def run_step(self, readings: Readings, time: float) -> tuple[np.ndarray, Packet]:
        """Return the forward speed and turn rate to drive with, and the packet to broadcast."""
        settings = self.agent.settings
        position = readings.position
        velocity = readings.speed * compute_directions(readings.heading)
        if time < DISCOVERY_SECONDS:
            return np.zeros(2), Packet(self.index, 0, position, velocity, np.zeros(self.agent.message_size))

        senders = np.flatnonzero(time - self.arrival_times <= PACKET_TIMEOUT_SECONDS)
        delays = time - self.arrival_times[senders]
        offsets = self.positions[senders] + delays[:, None] * self.velocities[senders] - position
        relative_velocities = self.velocities[senders] - velocity
        is_neighbor = np.hypot(*offsets.T) <= settings["radius"]
        neighbors = senders[is_neighbor]

        # The lidar also hits robots. The guard remembers hits, so these would block space that is free again.
        hits = readings.ranges[:, None] * compute_directions(readings.heading + readings.bearings)
        body_distances = np.hypot(*(hits[:, None] - offsets).T)
        is_static = (body_distances > settings["safe_distance"] / 2 + BODY_TOLERANCE).all(0)
        is_static |= self.route.planner.get_wall_distances(position + hits) < WALL_TOLERANCE

        route = self.route.find_next_points(position) - position
        cmd_vel, message = self.agent.run_step(
            self.memory,
            sensors=[velocity, self.route.goal - position, route, readings.heading],
            neighbors=[
                offsets[is_neighbor],
                relative_velocities[is_neighbor],
                self.degrees[neighbors],
                self.messages[neighbors],
                np.ceil(delays[is_neighbor] / settings["sample_time"]),
            ],
            bodies=[offsets, relative_velocities],
            obstacles=hits[is_static],
        )
        return cmd_vel, Packet(self.index, len(neighbors), position, velocity, message)


def compute_directions(angles: np.ndarray | float) -> np.ndarray:
    """Return the unit vectors [..., 2] at `angles`, in radians."""
    return np.array([np.cos(angles), np.sin(angles)]).T
