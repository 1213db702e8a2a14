"""The mobile task, with agents that start on a circle."""

import numpy as np

import flockwise as fw


class Ring(fw.Mobile):
    name = "ring"

    spacing: float = 5.0
    """m between neighbours on the circle"""

    def draw(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        angles = np.linspace(0, 2 * np.pi, self.agents, endpoint=False)
        radius = self.spacing * self.agents / (2 * np.pi)
        circle = radius * np.stack([np.cos(angles), np.sin(angles), np.zeros(self.agents)], 1)
        return super().draw(random) | {"positions": circle[:, : self.dimensions]}
