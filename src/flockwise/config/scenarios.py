"""The world settings that all scenarios share, and the settings of each built-in task."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from flockwise.config.base import Count, Fraction, NamedSettings, NonNegative, Positive, Settings, UnusedIf
from flockwise.config.file_formats import FileFormat, get_file_format
from flockwise.runtime.limits import MAX_AGENTS

Limit = Literal["norm", "axis"]
GraphKind = Literal["nearest", "radius"]

NO_GUARD = UnusedIf(
    lambda guard, senses_obstacles: not (guard or senses_obstacles), "there is no guard (scenario.guard)"
)
# Any latency adds the input `ages` to an exported step.
BELOW_ONE_STEP = UnusedIf(
    lambda latency, sample_time, command: 0 < latency < sample_time and command != "export",
    "delays are integer multiples of scenario.sample_time={sample_time:g}",
)
NO_HEADING = UnusedIf(
    lambda dynamics: dynamics == "double_integrator", "scenario.dynamics={dynamics} has no heading"
)
NO_AXES = UnusedIf(
    lambda dynamics, config: dynamics == "unicycle" and config["scenario"].get("limit") == "axis",
    "the limits of scenario.dynamics={dynamics} apply along its heading",
)
NO_NEAREST_GRAPH = UnusedIf(lambda graph: graph != "nearest", "scenario.graph={graph} links by distance")
NO_RADIUS_GRAPH = UnusedIf(lambda graph: graph != "radius", "scenario.graph={graph} links by scenario.degree")
FROM_START = UnusedIf(lambda start: start, "start={start} supplies the episodes")
FROM_LAYOUT = UnusedIf(lambda layout: layout, "scenario.layout={layout} supplies the positions")
FROM_GOALS = UnusedIf(lambda goals: goals, "scenario.goals={goals} supplies the goals")
FROM_LAYOUT_AND_GOALS = UnusedIf(
    lambda layout, goals: layout and goals,
    "scenario.layout={layout} and scenario.goals={goals} supply all points",
)
AT_REST = UnusedIf(lambda launch, guard: launch == "rest" and not guard, "scenario.launch=rest")
NO_OBSTACLES = UnusedIf(lambda obstacles: not obstacles, "no obstacles are sampled (scenario.obstacles=0)")
NOTHING_SAMPLED = UnusedIf(
    lambda layout, goals, obstacles, lifelong: layout and goals and not (obstacles or lifelong),
    "scenario.layout={layout} and scenario.goals={goals} supply all points, and no obstacles are sampled",
)
FROM_MOVINGAI_MAP = UnusedIf(
    lambda map: get_file_format(map) is FileFormat.MOVINGAI_MAP, "points are sampled in scenario.map={map}"
)
NO_CELLS = UnusedIf(
    lambda map, building: not (building or get_file_format(map) is FileFormat.MOVINGAI_MAP),
    "there is no MovingAI map and no scenario.building",
)
IN_TWO_DIMENSIONS = UnusedIf(lambda dimensions: dimensions == 2, "scenario.dimensions=2")
# In `collision`, an unset potential_range is derived from the density.
DENSITY_FROM_START = UnusedIf(
    lambda start, derived_fields: start and "potential_range" not in derived_fields, FROM_START.reason
)
DENSITY_FROM_LAYOUT = UnusedIf(
    lambda layout, derived_fields: layout and "potential_range" not in derived_fields, FROM_LAYOUT.reason
)
# The guard's range is derived from the speed distribution, and `flooding` uses some of it as its prior.
SPEED_FROM_START = UnusedIf(lambda start, guard: start and not guard, FROM_START.reason)
PRIOR_FROM_START = UnusedIf(
    lambda start, guard, controller: start and not guard and controller != "flooding", FROM_START.reason
)


class Conditions(Settings):
    """Faults and physical constraints that the lab's idealised model omits. The defaults disable them."""

    dimensions: Annotated[int, Field(ge=2, le=3)] = 2
    """number of spatial dimensions; unless set, 3 if z varies across the input files"""
    latency: Annotated[NonNegative, BELOW_ONE_STEP] = 0.0
    """maximum message delay in s; each link's delay is an integer number of steps"""
    stagger: NonNegative = 0.0
    """maximum power-on time in s; each agent's time is uniformly distributed"""
    reboots: Fraction = 0.0
    """fraction of the agents whose memory is reset once, in the episode's first half"""
    dropouts: Fraction = 0.0
    """fraction of the agents that fail permanently, in the episode's first half"""
    launch: Literal["flying", "rest"] = "flying"
    """initial velocities; rest sets them to zero"""
    max_speed: Positive | None = None
    """speed limit in m/s; actions are clipped so that the next speed is within it"""
    dynamics: str = "double_integrator"
    """how agents move; double_integrator accelerates in any direction, and unicycle along a heading"""
    max_turn_rate: Annotated[Positive, NO_HEADING] = 1.8
    """limit on the turn rate of dynamics=unicycle, in rad/s"""
    guard: bool = False
    """a safety filter on the actions that prevents collisions, with its own sensor"""
    guard_margin: Annotated[NonNegative, NO_GUARD] = 0.0
    """margin in m for sensing and tracking errors; unless set, derived from observation_noise"""
    sensing_range: Annotated[Positive | None, NO_GUARD] = None
    """range of the guard's sensor in m, which limits the speed; unless set, derived from the speeds"""


class WorldSettings(Conditions, NamedSettings):
    """The settings that all scenarios share: size, dynamics, communication graph and sensing.

    Each field is a keyword argument of the scenario, and `scenario.FIELD=VALUE` on the command line. Units
    are metres and seconds. A field whose description says "unless set" is derived from other fields or from
    the input files. A value that is passed explicitly is never derived, even if it equals the default.
    """

    prefix = "scenario."
    input_files: ClassVar[tuple[str, ...]] = ("layout",)
    """The fields that are paths of input files."""

    agents: Annotated[int, Field(ge=1, le=MAX_AGENTS)] = 100
    """number of agents per episode"""
    steps: Count = 100
    """number of steps per episode"""
    sample_time: Positive = 0.1
    """duration Ts of one step, in s"""
    max_acceleration: Positive = 3.0
    """limit on an action, in m/s²"""
    limit: Annotated[Limit, NO_AXES] = "norm"
    """how the limits apply; norm rescales the action, and axis clips each component; a unicycle's is norm"""
    layout: str | None = None
    """CSV file with columns x, y and optionally z, in metres; it sets the number of agents"""
    graph: GraphKind = "nearest"
    """graph type; nearest links two agents if either is among the other's `degree` nearest"""
    degree: Annotated[int, Field(ge=1), NO_NEAREST_GRAPH] = 2
    """number of nearest neighbours, for graph=nearest"""
    radius: Annotated[NonNegative, NO_RADIUS_GRAPH] = 15.0
    """communication range in m, for graph=radius"""
    rebuild_every: Count = 1
    """steps between neighbour searches"""
    link_loss: Fraction = 0.0
    """probability that a message is dropped"""
    observation_noise: NonNegative = 0.0
    """expected norm of the noise on each sensed vector"""
    safe_distance: Positive = 1.0
    """minimum distance between agents that counts as safe, in m"""
    grace_time: NonNegative = 2.0
    """time in s before separation is measured"""


class TrackingSettings(WorldSettings):
    """The settings of `Static`, `Mobile` and `Collision`, in which agents track a reference velocity.

    Each agent observes the reference with its individual bias. Random vectors are Gaussian, and their scale
    is given as an expected norm, so it has the same meaning in 2-D and 3-D.
    """

    density: Annotated[Positive, DENSITY_FROM_START, DENSITY_FROM_LAYOUT] = 0.005
    """agents per m², or per m³"""
    aspect_ratio: Annotated[Positive, FROM_START, FROM_LAYOUT] = 2.0
    """length over width of the box in which initial positions are sampled"""
    initial_reference: Annotated[NonNegative, PRIOR_FROM_START] = 1.0
    """expected norm of the initial reference velocity, m/s"""
    reference_acceleration: Annotated[NonNegative, SPEED_FROM_START] = 1.0
    """expected norm of the reference's acceleration, m/s²"""
    reference_bias: Annotated[NonNegative, PRIOR_FROM_START] = 4.0
    """expected norm of an agent's bias, m/s"""
    velocity_bias: Annotated[NonNegative, PRIOR_FROM_START, AT_REST] = 1.0
    """expected norm of an agent's initial velocity error, m/s"""
    bias_drift: Annotated[NonNegative, FROM_START] = 0.0
    """expected norm of a bias's random walk after 1 s, m/s"""
    energy_weight: NonNegative = 1.0
    """λ, the weight of the actions in the cost"""


class CollisionSettings(TrackingSettings):
    """The settings of `Collision`, which adds a pairwise potential to the tracking task."""

    potential_range: Positive = 10.0
    """γ, the potential's range, m; unless set, derived from safe_distance, density and dimensions"""
    reference_distance: Positive = 2.0
    """d0, the potential's equilibrium distance, m; unless set, it scales with safe_distance"""
    potential_weight: NonNegative = 1.0
    """μ, the potential's weight; unless set, derived from safe_distance and energy_weight"""
    potential: Literal["well", "printed"] = "well"
    """form of the potential; well has its minimum at d0; printed has the lab's sign, and only repels"""


class FlockingSettings(WorldSettings):
    """The settings of `Flocking`, in which agents converge to a common velocity.

    The defaults, including those of the inherited fields, are the published flocking benchmark's.
    """

    agents: int = 50
    steps: int = 200
    sample_time: float = 0.01
    max_acceleration: float = 10.0
    limit: Limit = "axis"
    graph: GraphKind = "radius"
    radius: float = 2.0
    safe_distance: float = 0.1
    grace_time: float = 0.0

    ring_spacing: Annotated[Positive, FROM_START, FROM_LAYOUT] = 1.05
    """distance in m between the concentric rings of initial positions"""
    jitter: Annotated[NonNegative, FROM_START, FROM_LAYOUT] = 0.475
    """maximum tangential and radial offset of an initial position, in m"""
    initial_speed: Annotated[NonNegative, FROM_START, AT_REST] = 3.0
    """bound in m/s on each axis of an agent's velocity, and of the flock's"""
    potential_range: Positive = 1.0
    """range of the pairwise potential, in m"""


class NavigationSettings(WorldSettings):
    """The settings of `Navigation`, in which each agent moves to its goal among obstacles.

    Initial positions, goals and obstacles are sampled, unless `layout`, `goals` or `map` supplies them. The
    safety filter, `guard`, is enabled by default.
    """

    input_files = ("layout", "goals", "map")

    agents: int = 32
    steps: int = 1024
    sample_time: float = 0.03
    max_acceleration: float = 10.0
    max_speed: Positive = 0.5
    limit: Limit = "axis"
    graph: GraphKind = "radius"
    radius: float = 0.5
    """communication range in m; unless set, five safe distances"""
    safe_distance: float = 0.1
    grace_time: float = 0.0
    guard: bool = True
    sensing_range: Positive | None = 0.5
    """sensor range in m, times 0.8 for obstacles; unless set, 5 safe distances or what max_speed requires"""

    side: Annotated[Positive, FROM_START, NOTHING_SAMPLED, FROM_MOVINGAI_MAP] = 4.0
    """side in m of the sampling region; unless set, it covers the input files, or 32 cells of a building"""
    height: Annotated[Positive | None, FROM_START, NOTHING_SAMPLED, IN_TWO_DIMENSIONS] = None
    """height in m of the sampling region in 3-D; unless set, it covers the input files or equals side"""
    floor: Annotated[float | None, Field(ge=-1e6, le=1e6), FROM_START, IN_TWO_DIMENSIONS] = None
    """height in m of the ground in 3-D, on which an agent may rest and below which it collides"""
    obstacles: Annotated[int, Field(ge=0, le=1_000_000), FROM_START] = 8
    """number of random boxes, or spheres in 3-D; unless set, 0 with a layout, goals, a map or a building"""
    obstacle_size: Annotated[Positive, FROM_START, NO_OBSTACLES] = 0.5
    """obstacle scale in m; a box's sides are 0.2 to 1 times it, and a sphere's radius 0.15 to 0.3 times"""
    goals: str | None = None
    """CSV file of each agent's goal, in the format of a layout"""
    map: str | None = None
    """Nav2 map.yaml, MovingAI .map, or CSV file of boxes and spheres"""
    building: Literal["rooms", "maze", "warehouse", "pillars"] | None = None
    """generates a floor plan of this type for each episode"""
    cell_size: Annotated[Positive, FROM_START, NO_CELLS] = 0.15
    """side in m of a cell of a MovingAI map or a building; unless set, 1.5 safe distances, or one lane"""
    rays: Annotated[int, Field(ge=0, le=360)] = 0
    """range finder rays in 2-D, at least 8 with the guard; 0 senses each obstacle's nearest point"""
    arrival_distance: Positive = 0.1
    """distance in m to its goal within which an agent has arrived"""
    routing: bool = False
    """each agent knows the map and plans its own route; unless set, true with a map or a building"""
    lifelong: bool = False
    """an agent draws a new goal whenever it arrives"""


class AssignmentSettings(WorldSettings):
    """The settings of `Assignment`, in which the agents cover a set of goals and any agent may take any goal.

    Initial positions and goals are sampled, unless `layout` or `goals` supplies them. The safety filter,
    `guard`, is enabled by default.
    """

    input_files = ("layout", "goals")

    steps: int = 200
    max_acceleration: float = 5.0
    max_speed: Positive = 0.5
    degree: int = 3
    radius: float = 1.5
    safe_distance: float = 0.1
    grace_time: float = 0.0
    guard: bool = True
    sensing_range: Positive | None = 0.5
    """range of the guard's sensor in m; unless set, 5 safe distances or what max_speed requires"""

    goals: str | None = None
    """CSV file of the goals, in the format of a layout; unless set, agents equals their number"""
    goal_count: Annotated[int, Field(ge=1, le=MAX_AGENTS), FROM_START] = 100
    """number of goals; unless set, the number of rows in goals, or else of agents"""
    cluster_size: Annotated[int, Field(ge=1, le=MAX_AGENTS), FROM_START, FROM_GOALS] = 1
    """number of sampled goals in each cluster; 1 distributes them uniformly"""
    side: Annotated[Positive, FROM_START, FROM_LAYOUT_AND_GOALS] = 10.0
    """side in m of the sampling region; unless set, each goal has a square or cube of 5 arrival distances"""
    arrival_distance: Positive = 0.2
    """distance in m within which an agent covers a goal"""
    sensed_goals: Annotated[int, Field(ge=1, le=32)] = 3
    """number of nearest goals whose offsets an agent senses, at any range"""
