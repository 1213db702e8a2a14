"""The answer to each deliverable in section 6 of the lab assignment."""

from matplotlib.figure import Figure

from flockwise.controllers.classical.base import classical
from flockwise.controllers.policies.gnn import GnnPolicy
from flockwise.reporting.experiments import (
    SYMMETRY_EPISODES,
    TRANSLATION_METRES,
    measure_edge_turnover,
    measure_symmetry_errors,
)
from flockwise.reporting.lab import Lab, describe_policy_size
from flockwise.reporting.page import Answer, Table
from flockwise.reporting.phrases import (
    compare_costs,
    describe_action_change,
    describe_cost_difference,
    describe_safety,
    describe_safety_difference,
    format_cost,
)
from flockwise.scenarios.collision import Collision
from flockwise.visualization.cost_plot import plot_costs
from flockwise.visualization.shared_limits import SharedLimits

HOP_COUNTS = (1, 2, 4, 8)
REBUILD_PERIODS = {1: "at every step", 5: "every 5 steps", 20: "every 20 steps"}
EXPERT_NAME = "the centralized controller"


def build_centralized_answer(lab: Lab) -> Answer:
    """Answer question 2.2 by evaluating the centralized controller in the static scenario."""
    expert = classical("centralized", lab.static.scenario)
    result = lab.evaluate_controller(expert)
    text = (
        f"Controller (17) knows the mean reference and costs {format_cost(result)}. What remains is the time "
        "that agents need to catch up at their limited acceleration, and the reference's random changes."
    )
    parameters = {"controller": "(17)", "acceleration limit": f"{expert.scenario.max_acceleration:g} m/s²"}
    table = lab.build_cost_table("question-2.2", [result])
    return Answer(text, [table], lab.build_velocity_figure(expert), parameters)


def build_averaging_answer(lab: Lab) -> Answer:
    """Answer question 2.4 by evaluating K-hop averaging for each K in `HOP_COUNTS`."""
    scenario = lab.static.scenario
    results = {}
    figures: dict[str, Figure] = {}
    for hops in HOP_COUNTS:
        controller = classical("averaging", scenario, hops=hops)
        results[hops] = lab.evaluate_controller(controller, f"averaging (K = {hops})")
        figures |= lab.build_velocity_figure(controller, f"K = {hops}. ")
    limits = SharedLimits()
    for figure in figures.values():
        limits.include_figure(figure)
    for figure in figures.values():
        limits.apply_limits(figure)
    (expert,) = lab.evaluate_baselines(scenario, "centralized")
    best_hops = min(HOP_COUNTS, key=lambda hops: results[hops].cost)
    best = results[best_hops]
    text = (
        f"Controller (19) averages delayed references over K hops. The best K tried, {best_hops}, costs "
        f"{format_cost(best)}: {describe_cost_difference(best, expert, EXPERT_NAME)}. An agent receives "
        "references from only a few others, so their biases do not average out."
    )
    parameters = {
        "controller": "(18) and (19)",
        "K": ", ".join(map(str, HOP_COUNTS)),
        "degree": scenario.degree,
    }
    table = lab.build_cost_table("question-2.4", [*results.values(), expert])
    return Answer(text, [table], figures, parameters)


def build_gnn_answer(lab: Lab) -> Answer:
    """Answer question 3.1 by comparing the static GNN with averaging and the centralized controller."""
    policy = lab.static.build_policy()
    gnn = lab.evaluate_controller(policy)
    averaging, expert = lab.evaluate_baselines(policy.scenario, "averaging", "centralized")
    text = (
        f"The GNN costs {format_cost(gnn)}: "
        f"{describe_cost_difference(gnn, averaging, 'averaging with K = 4')}, and "
        f"{describe_cost_difference(gnn, expert, EXPERT_NAME)}."
    )
    results = [gnn, averaging, expert]
    figures = lab.build_velocity_figure(policy) | {"Cost over time.": plot_costs(results)}
    table = lab.build_cost_table("question-3.1", results)
    return Answer(text, [table], figures, lab.static.describe_parameters())


def build_mobility_answer(lab: Lab) -> Answer:
    """Answer question 4.1 by evaluating the static GNN in the mobile scenario."""
    policy = lab.static.build_policy(lab.mobile.scenario)
    mobile = lab.evaluate_controller(policy, "gnn, moving")
    static = lab.evaluate_controller(lab.static.build_policy(), "gnn, not moving")
    text = (
        "The GNN of question 3.1 runs unchanged while the agents move and the graph is rebuilt at every "
        f"step. It costs {format_cost(mobile)}: "
        f"{describe_cost_difference(mobile, static, 'on the fixed graph')}."
    )
    figures = lab.build_velocity_figure(policy) | lab.build_path_figure(policy)
    return Answer(text, [lab.build_cost_table("question-4.1", [mobile, static])], figures)


def build_stability_answer(lab: Lab) -> Answer:
    """Answer question 4.2 by evaluating the static GNN with each of `REBUILD_PERIODS`."""
    scenario = lab.mobile.scenario
    results = [
        lab.evaluate_controller(
            lab.static.build_policy(scenario.replace(rebuild_every=period)), f"graph rebuilt {description}"
        )
        for period, description in REBUILD_PERIODS.items()
    ]
    static = lab.evaluate_controller(lab.static.build_policy(), "graph never rebuilt")
    turnover = measure_edge_turnover(lab.static.build_policy(scenario), lab.episode_count, lab.seed)
    is_degraded = compare_costs(results[0], static) > 0
    conclusion = "mobility does cost something" if is_degraded else "no degradation shows"
    text = (
        "A GNN's weights belong to no particular graph: it is equivariant to renumbering, and stable, in "
        "that a small change of the graph makes a small change of its output. It was trained on many "
        "random graphs, and its filters remember only three steps. In these simulations "
        f"{turnover.per_step:.1%} of the links are new at each step, and {turnover.overall:.0%} of the last "
        "step's links were absent at the first. With that change it costs "
        f"{describe_cost_difference(results[0], static, 'on a graph that never changes')}, so {conclusion} "
        "here. Movement can also help, since it brings agents new neighbours, with independent biases."
    )
    return Answer(text, [lab.build_cost_table("question-4.2", [*results, static])])


def build_retraining_answer(lab: Lab) -> Answer:
    """Answer question 4.3 by comparing the GNN before and after fine-tuning in the mobile scenario."""
    policy = lab.mobile.build_policy()
    retrained = lab.evaluate_controller(policy, "gnn (retrained)")
    original = lab.evaluate_controller(lab.static.build_policy(policy.scenario), "gnn (of question 3.1)")
    (expert,) = lab.evaluate_baselines(policy.scenario, "centralized")
    text = (
        f"After further training on changing graphs the GNN costs {format_cost(retrained)}: "
        f"{describe_cost_difference(retrained, original, 'before')}."
    )
    table = lab.build_cost_table("question-4.3", [retrained, original, expert])
    return Answer(text, [table], lab.build_velocity_figure(policy), lab.mobile.describe_parameters())


def build_symmetry_answer(lab: Lab) -> Answer:
    """Answer question 5.1 by measuring the symmetry errors of three position features."""
    policy = lab.collision.build_policy()
    assert isinstance(policy, GnnPolicy)
    errors = measure_symmetry_errors(policy, lab.seed)
    mass, absolute, first_neighbour = (
        f"a shift {describe_action_change(translation)} "
        f"and a renumbering {describe_action_change(permutation)}"
        for translation, permutation in errors.values()
    )
    text = (
        "The right action depends on where the neighbours are, not on where the origin is or how agents "
        "are numbered. These are two symmetries. Relative positions give translation invariance; the sum "
        "over neighbours gives permutation equivariance. To tell them apart, the GNN of question 5.2 was "
        f"fed three position features in turn. With (31), {mass}. With the absolute position, {absolute}. "
        f"With the offset to the lowest-numbered neighbour, {first_neighbour}."
    )
    display_rows = [
        {"feature": name, "shifted": f"{translation:.4f}", "renumbered": f"{permutation:.4f}"}
        for name, (translation, permutation) in errors.items()
    ]
    csv_rows = [
        {"feature": name, "shifted": translation, "renumbered": permutation}
        for name, (translation, permutation) in errors.items()
    ]
    caption = (
        f"Mean change of an action (m/s²) when the swarm is shifted by {TRANSLATION_METRES} m or renumbered, "
        f"over {SYMMETRY_EPISODES} simulations."
    )
    return Answer(text, [Table("question-5.1", caption, display_rows, csv_rows)])


def build_avoidance_answer(lab: Lab) -> Answer:
    """Answer question 5.2 by comparing the collision GNN with the mobile GNN and the expert."""
    policy = lab.collision.build_policy()
    scenario = policy.scenario
    assert isinstance(scenario, Collision)
    gnn = lab.evaluate_controller(policy, explain=True)
    mobile = lab.evaluate_controller(lab.mobile.build_policy(scenario), "gnn without avoidance", explain=True)
    expert = lab.evaluate_controller(classical("centralized", scenario), explain=True)
    text = (
        f"The GNN's tracking cost (16) is {format_cost(gnn)}: "
        f"{describe_cost_difference(gnn, expert, f'that of {EXPERT_NAME}')}. It {describe_safety(gnn)}; "
        f"{EXPERT_NAME} {describe_safety(expert)}. The GNN without avoidance, that of question "
        "4.3, was never trained to keep apart and has no position input. On the same simulations it "
        f"{describe_safety_difference(mobile, gnn, 'the GNN trained to avoid')}, and costs "
        f"{describe_cost_difference(mobile, gnn, 'that GNN')}. The avoiding GNN's third input is the sum of "
        "its offsets from the neighbours (31), which does not tell it how near the nearest one is."
    )
    figures = lab.build_velocity_figure(policy) | lab.build_path_figure(policy)
    table = lab.build_cost_table("question-5.2", [gnn, mobile, expert])
    parameters = {
        "potential (28)": (
            f"range γ = {scenario.potential_range:g} m, minimum at d₀ = {scenario.reference_distance:g} m"
        ),
        "cost (29)": (
            f"potential weight μ = {scenario.potential_weight:g}, "
            f"energy weight λ = {scenario.energy_weight:g}"
        ),
    }
    return Answer(text, [table], figures, parameters | lab.collision.describe_parameters())


def build_pretrained_answer(lab: Lab) -> Answer:
    """Compare each scenario's pretrained policy with its GNN and the classical controllers."""
    tables = []
    parameters = {}
    checkpoint = lab.pretrained["static"]
    figures = lab.build_velocity_figure(checkpoint.policy(lab.static.scenario), f"{checkpoint.source}. ")
    text = (
        "This section is no part of the lab. In consensus (dynamic average consensus), each agent averages "
        "its estimate with its neighbours' and adds the change of its own reference. It starts from its "
        "velocity, and reading_consensus, the textbook's form, from its reference. Flooding relays all "
        "that an agent has received, and so shows what unlimited messages give. For each scenario, flockwise "
        "ships a policy that has memory and was trained on the cost itself, through the simulator."
    )
    for trained_gnn in (lab.static, lab.mobile, lab.collision):
        scenario = trained_gnn.scenario
        checkpoint = lab.pretrained[scenario.name]
        policy = checkpoint.policy(scenario)
        pretrained = lab.evaluate_controller(policy)
        gnn = lab.evaluate_controller(trained_gnn.build_policy())
        consensus, reading_consensus, flooding, expert = lab.evaluate_baselines(
            scenario, "consensus", "reading_consensus", "flooding", "centralized"
        )
        text += (
            f" In {scenario.name} it costs {describe_cost_difference(pretrained, consensus, 'consensus')}, "
            f"and {describe_cost_difference(pretrained, flooding, 'flooding')}."
        )
        results = [pretrained, gnn, consensus, reading_consensus, flooding, expert]
        tables.append(lab.build_cost_table(f"best-{scenario.name}", results))
        figures[f"Cost over time in {scenario.name}."] = plot_costs(results)
        size = describe_policy_size(policy)
        parameters[scenario.name] = f"{policy.label}, from {checkpoint.source}: {size}"
    return Answer(text, tables, figures, parameters)


ANSWER_BUILDERS = {
    ("Question 2.2", "Centralized consensus"): build_centralized_answer,
    ("Question 2.4", "Decentralized consensus"): build_averaging_answer,
    ("Question 3.1", "Learning with a GNN"): build_gnn_answer,
    ("Question 4.1", "Mobility"): build_mobility_answer,
    ("Question 4.2", "Why it works with mobility"): build_stability_answer,
    ("Question 4.3", "Training with mobility"): build_retraining_answer,
    ("Question 5.1", "Relative mass"): build_symmetry_answer,
    ("Question 5.2", "Collision avoidance with a GNN"): build_avoidance_answer,
    ("Beyond the lab", "The shipped policies beside the classical controllers"): build_pretrained_answer,
}
"""The function that builds each section of the report, keyed by (heading, topic)."""
