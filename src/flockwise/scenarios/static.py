"""Network consensus, the lab's sections 2 and 3: tracking with fixed positions, so on a fixed graph."""

from flockwise.scenarios.tracking import Tracking
from flockwise.world.state import State


class Static(Tracking):
    """Velocity tracking on a fixed graph (`scenario=static`).

    The task is that of `Mobile`, but the positions stay constant while the velocities change. The keyword
    arguments are the `scenario.*` settings.

    Raises:
        FlockwiseError: If a setting is unknown or invalid, or `layout` cannot be read.
    """

    name = "static"
    can_be_guarded = False
    has_fixed_positions = True

    def measure_separation(self, state: State) -> None:
        """Return None, because the positions are constant."""
        return
