"""The size, in inches, of a figure that shows a swarm in space."""

import numpy as np

from flockwise.visualization.history import EpisodeHistory
from flockwise.visualization.panels import DPI, FIGURE_SIZE_3D

VIEW_SIZE = 6  # the longer side of the axes
LABEL_WIDTH = 1
TEXT_HEIGHT = 1.5
MIN_FIGURE_HEIGHT = 3.5
MAX_FIGURE_HEIGHT = 7  # except for a building

# A building's view fills the figure's width, so that the layout engine has spare height for the title.
BUILDING_VIEW_SIZE_RANGE = (6.6, 13)
BUILDING_LABEL_WIDTH = 0.4
MIN_AGENT_PIXELS = 6


def compute_figure_size(half_extents: np.ndarray) -> tuple[float, float]:
    """Return the width and height of a figure. In 2-D, the height follows the view's `half_extents` [d]."""
    if len(half_extents) == 3:
        return FIGURE_SIZE_3D
    height = TEXT_HEIGHT + VIEW_SIZE * half_extents[1] / half_extents[0]
    return VIEW_SIZE + LABEL_WIDTH, float(np.clip(height, MIN_FIGURE_HEIGHT, MAX_FIGURE_HEIGHT))


def compute_building_figure_size(history: EpisodeHistory) -> tuple[float, float] | None:
    """Return a width and height at which the agents in a building are legible, or None without a building."""
    if history.building_bounds is None:
        return None
    extents = np.ptp(history.building_bounds, axis=0)
    legible_size = extents.max() / history.scenario.safe_distance * MIN_AGENT_PIXELS / DPI
    width, height = extents / extents.max() * np.clip(legible_size, *BUILDING_VIEW_SIZE_RANGE)
    return max(width + BUILDING_LABEL_WIDTH, VIEW_SIZE + LABEL_WIDTH), height + TEXT_HEIGHT
