"""The mobile task, with agents that start on a circle."""

import numpy as np

import flockwise as fw


class Ring(fw.Mobile):
    name = "ring"

    spacing: float = 5.0

    def draw(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        angles = np.linspace(0, 2 * np.pi, self.agents, endpoint=False)
        radius = self.spacing * self.agents / (2 * np.pi)
        return super().draw(random) | {"positions": radius * np.stack([np.cos(angles), np.sin(angles)], 1)}
