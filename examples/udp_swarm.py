"""Exported agents in separate processes with unsynchronised clocks, late starts, a restart and a crash.

    flockwise export checkpoint=pretrained:mobile scenario.agents=6 out=agent.onnx
    python examples/udp_swarm.py agent.onnx

The example needs only NumPy and onnxruntime. Each process simulates one robot: its dynamics, a biased reading
of the reference velocity, and a radio over loopback UDP with a range of RADIO_RANGE metres. A robot observes
the others only through their packets. Its guard therefore misses a robot that does not transmit, which a real
guard must detect with a sensor.
"""

import argparse
import multiprocessing
import socket
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection

import numpy as np
import onnxruntime

RADIO_RANGE = 25.0  # m
GRID_SPACING = 15.0  # m
NEIGHBOR_TIMEOUT_STEPS = 10  # a sender is dropped after this many steps without a packet
MAX_CLOCK_ERROR = 0.02  # relative
STATUS_CANNOT_BRAKE = 4  # the status is the last element of the memory
# Event times, as fractions of the episode.
MAX_START_FRACTION = 0.1
KILL_FRACTION = 0.2
RESTART_FRACTION = 0.3
KILLED_AGENT_ID = 0
RESTARTED_AGENT_ID = 1


def create_packet_dtype(message_size: int) -> np.dtype:
    """Return the packet layout for messages of `message_size` floats. A C export declares the same."""
    vectors = [("position", "<f4", (2,)), ("velocity", "<f4", (2,)), ("message", "<f4", (message_size,))]
    return np.dtype([("sender", "<u2"), ("degree", "<u2"), *vectors])


class Agent:
    """The on-board software of one robot. A restart creates a new instance."""

    def __init__(self, agent_id: int, session: onnxruntime.InferenceSession) -> None:
        self.agent_id = agent_id
        self.session = session
        self.input_sizes = {tensor.name: tensor.shape[-1] for tensor in session.get_inputs()}
        self.sample_time = float(session.get_modelmeta().custom_metadata_map["sample_time"])
        self.packet_dtype = create_packet_dtype(self.input_sizes["messages"])
        self.memory = np.zeros(self.input_sizes["memory"])
        self.latest_packets = {}  # by sender
        self.packet_ages = {}  # steps since arrival, by sender

    def store_packet(self, datagram: bytes) -> None:
        """Store `datagram` as its sender's latest packet, unless it has the wrong length."""
        if len(datagram) == self.packet_dtype.itemsize:
            packet = np.frombuffer(datagram, self.packet_dtype)[0]
            self.latest_packets[packet["sender"]] = packet
            self.packet_ages[packet["sender"]] = 0

    def step(
        self, position: np.ndarray, velocity: np.ndarray, reference: np.ndarray
    ) -> tuple[np.ndarray, bytes]:
        """Run the policy once, and return the action and the datagram to broadcast."""
        self.packet_ages = {
            sender: age + 1 for sender, age in self.packet_ages.items() if age < NEIGHBOR_TIMEOUT_STEPS
        }
        packets = np.array([self.latest_packets[sender] for sender in self.packet_ages], self.packet_dtype)
        ages = np.array(list(self.packet_ages.values()))
        offsets = packets["position"] + self.sample_time * ages[:, None] * packets["velocity"] - position
        is_in_range = np.linalg.norm(offsets, axis=1) <= RADIO_RANGE
        degree = is_in_range.sum()
        inputs = {
            "velocity": velocity,
            "reference": reference,
            "memory": self.memory,
            "offsets": offsets[is_in_range],
            "degrees": packets["degree"][is_in_range],
            "messages": packets["message"][is_in_range],
            "received": np.ones(degree),
            "ages": ages[is_in_range],
            "nearby_offsets": offsets,
            "nearby_velocities": packets["velocity"] - velocity,
        }
        input_feed = {name: inputs[name].astype("f4") for name in self.input_sizes}
        action, self.memory, message = self.session.run(None, input_feed)
        if self.memory[-1] == STATUS_CANNOT_BRAKE:
            raise RuntimeError(f"agent {self.agent_id} has no valid velocity; its autopilot must stop it")
        packet = np.array((self.agent_id, degree, position, velocity, message), self.packet_dtype)
        return action, packet.tobytes()


def receive_datagrams(udp_socket: socket.socket, deadline: float) -> list[bytes]:
    """Return the datagrams that are queued or arrive before `deadline`, a `time.monotonic()` value."""
    datagrams = []
    while True:
        udp_socket.settimeout(max(0.0, deadline - time.monotonic()))
        try:
            datagrams.append(udp_socket.recv(4096))
        except (TimeoutError, BlockingIOError):
            return datagrams


def run_robot(agent_id: int, model_path: str, step_count: int, period: float, parent: Connection) -> None:
    """Simulate one robot at `period` seconds per step, and send its first and last velocity to `parent`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_path, options)
    rng = np.random.default_rng(agent_id)
    position = GRID_SPACING * np.array(divmod(agent_id, 2))
    velocity = rng.normal((1, 0), 0.8)
    reference = rng.normal((1, 0), 3.2)

    udp_socket = socket.socket(type=socket.SOCK_DGRAM)
    udp_socket.bind(("127.0.0.1", 0))
    parent.send((udp_socket.getsockname(), velocity))
    peer_addresses = [address for address in parent.recv() if address != udp_socket.getsockname()]

    start_step = rng.uniform(0, MAX_START_FRACTION * step_count)
    deadline = time.monotonic() + start_step * period
    receive_datagrams(udp_socket, deadline)  # discarded, since the robot is still powered off
    period *= 1 + rng.uniform(-MAX_CLOCK_ERROR, MAX_CLOCK_ERROR)
    agent = Agent(agent_id, session)
    for step in range(round(start_step), step_count):
        if agent_id == RESTARTED_AGENT_ID and step == round(RESTART_FRACTION * step_count):
            agent = Agent(agent_id, session)
            print(f"agent {agent_id} restarts", flush=True)
        action, outgoing_datagram = agent.step(position, velocity, reference)
        for address in peer_addresses:
            udp_socket.sendto(outgoing_datagram, address)
        position = position + agent.sample_time * velocity + agent.sample_time**2 / 2 * action
        velocity = velocity + agent.sample_time * action
        deadline += period
        for datagram in receive_datagrams(udp_socket, deadline):
            agent.store_packet(datagram)
    parent.send(velocity)


def compute_velocity_spread(velocities: Sequence[np.ndarray]) -> float:
    """Return the mean distance of `velocities` from their mean, in m/s."""
    return float(np.linalg.norm(velocities - np.mean(velocities, 0), axis=1).mean())


def main() -> None:
    """Start the robots, kill one of them, and print the velocity spread at the start and the end."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="the exported .onnx file")
    parser.add_argument("--agents", type=int, default=6)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--period", type=float, default=0.04, help="wall-clock seconds per step")
    arguments = parser.parse_args()

    context = multiprocessing.get_context("spawn")
    processes = []
    connections = []
    for agent_id in range(arguments.agents):
        connection, child_connection = context.Pipe()
        robot_arguments = agent_id, arguments.model, arguments.steps, arguments.period, child_connection
        processes.append(context.Process(target=run_robot, args=robot_arguments, daemon=True))
        processes[-1].start()
        child_connection.close()
        connections.append(connection)
    addresses, velocities = zip(*(connection.recv() for connection in connections), strict=True)
    spread = compute_velocity_spread(velocities)
    print(f"{len(processes)} agents start, their velocities {spread:.3f} m/s apart", flush=True)
    for connection in connections:
        connection.send(addresses)

    time.sleep(KILL_FRACTION * arguments.steps * arguments.period)
    processes[KILLED_AGENT_ID].kill()
    print(f"agent {KILLED_AGENT_ID} is killed", flush=True)
    velocities = [
        connection.recv() for agent_id, connection in enumerate(connections) if agent_id != KILLED_AGENT_ID
    ]
    spread = compute_velocity_spread(velocities)
    print(f"{len(velocities)} agents finish, their velocities {spread:.3f} m/s apart")


if __name__ == "__main__":
    main()
