"""A variant of a built-in scenario."""

import numpy as np

import flockwise as fw


class Ring(fw.Mobile):
    """The `mobile` scenario with agents that start on a circle."""

    name = "ring"

    spacing: float = 5.0
    """m, the arc length between adjacent agents"""

    def draw(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        """Sample a `mobile` episode, and replace its positions with evenly spaced points on a circle."""
        angles = np.linspace(0, 2 * np.pi, self.agents, endpoint=False)
        radius = self.spacing * self.agents / (2 * np.pi)
        circle = radius * np.stack([np.cos(angles), np.sin(angles), np.zeros(self.agents)], 1)
        return super().draw(random) | {"positions": circle[:, : self.dimensions]}
