"""Agent mobility, the lab's section 4: tracking on a graph that changes as agents move."""

from flockwise.scenarios.tracking import Tracking


class Mobile(Tracking):
    """Velocity tracking on a graph that changes as the agents move (`scenario=mobile`).

    Each agent has a biased reading of a random-walk reference velocity, and all must track the mean of the
    readings. Policies observe `velocity` and `reference`. The cost is the squared tracking error plus the
    control effort. The keyword arguments are the `scenario.*` settings.

    Raises:
        FlockwiseError: If a setting is unknown or invalid, or `layout` cannot be read.
    """

    name = "mobile"
    identifying_arrays = ("references",)
