"""`compare` on controllers and checkpoint files, which needs no MLflow store."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import flockwise as fw
from flockwise.reporting.intervals import compute_difference_interval, compute_mean_interval
from tests.support.tiny_plans import TINY_SCENARIO

SCENARIO = fw.Mobile(**TINY_SCENARIO)
EPISODE_COUNT = 4
RELEASED_COLUMNS = [
    *["name", "controller", "cost", "cost_ci95", "episode_ci95", "difference", "difference_ci95"],
    *["seeds", "message_floats", "parameters", "train_seconds", "run_ids"],
]


class EnergyTask(fw.Task):
    """A task with a custom requirement and cost unit, and no baselines."""

    name = "energy"
    inputs = ("velocity",)
    requirements = ("slow_fraction",)
    cost_unit = "J"

    def draw(self, random):
        positions, velocities = random.normal(size=(2, self.agents, self.dimensions))
        return {"positions": positions, "velocities": velocities}

    def observe(self, state):
        return {"velocity": state.velocities}

    def costs(self, state, actions):
        return {"energy": state.mean(state.velocities.square().sum(-1))}

    def measures(self, state):
        return {"slow_fraction": state.mean((state.velocities.norm(dim=-1) < 1).float())}


def run_comparison(sources, **options):
    return fw.compare(sources, **{"episodes": EPISODE_COUNT, "sizes": []} | options)


def get_rows(comparison):
    return comparison.table.set_index("name").to_dict("index")


def evaluate_costs(controllers, episode_count=EPISODE_COUNT):
    """Return the per-episode costs of `controllers`, [controllers, episodes]."""
    evaluations = [fw.evaluate(controller, episode_count) for controller in controllers]
    return np.stack([evaluation.per_episode["cost"] for evaluation in evaluations])


def test_mapping_pools_seeds_into_one_row():
    seeds = [fw.Gnn().build(SCENARIO, seed) for seed in range(3)]
    gated = fw.Gated().build(SCENARIO)
    comparison = run_comparison({"single": gated, "pooled": seeds}, sizes=[SCENARIO.agents])
    rows = get_rows(comparison)
    costs = evaluate_costs(seeds)
    best_costs = evaluate_costs([gated])
    assert list(comparison.table) == RELEASED_COLUMNS
    assert comparison.table["cost"].is_monotonic_increasing
    assert [rows[name]["seeds"] for name in ("single", "pooled", "local")] == [1, 3, 0]
    assert rows["pooled"]["cost"] == pytest.approx(costs.mean())
    assert rows["pooled"]["cost_ci95"] == pytest.approx(compute_mean_interval(costs))
    assert rows["pooled"]["difference"] == pytest.approx(costs.mean() - best_costs.mean())
    assert rows["pooled"]["difference_ci95"] == pytest.approx(compute_difference_interval(costs, best_costs))
    assert list(comparison.scaling["name"]) == list(comparison.table["name"])
    (scaling_interval,) = comparison.scaling.query("name == 'pooled'")["cost_ci95"]
    assert scaling_interval == pytest.approx(compute_mean_interval(costs))
    assert [note.rpartition(": ")[2] for note in comparison.notes if "one seed" in note] == ["single"]


def test_listed_policies_get_separate_numbered_rows():
    table = run_comparison([fw.Gnn().build(SCENARIO, seed) for seed in range(3)]).table
    assert sorted(table.query("seeds > 0")["name"]) == ["gnn", "gnn (2)", "gnn (3)"]


def test_difference_interval_includes_seed_variance_of_best_recipe():
    checkpoint = fw.load_checkpoint("pretrained:mobile")
    scenario = fw.Mobile(agents=30, steps=50)
    seeds = [checkpoint.policy(scenario), checkpoint.model.build(scenario)]
    seeds[1].load_state_dict({name: -weight for name, weight in checkpoint.weights.items()})
    rows = get_rows(run_comparison({"best": seeds}, episodes=20))
    seed_interval = stats.t.ppf(0.975, 1) * stats.sem(evaluate_costs(seeds, 20).mean(1))
    assert rows["best"]["difference_ci95"] == 0
    assert seed_interval > 10 * rows["best"]["episode_ci95"]
    assert rows["centralized"]["difference_ci95"] == pytest.approx(seed_interval, rel=0.1)


def test_every_source_type_is_evaluated_in_given_scenario():
    checkpoint = fw.load_checkpoint("pretrained:static")
    checkpoint.save("a.ckpt")
    policy = checkpoint.policy()
    sources = ["pretrained:static", "a.ckpt", Path("a.ckpt"), replace(checkpoint, source="object"), policy]
    sources += [fw.classical("consensus", checkpoint.scenario), fw.classical("averaging", SCENARIO, hops=1)]
    comparison = run_comparison(sources, scenario=SCENARIO, sizes=[5])
    rows = get_rows(comparison)
    policy_costs = [row["cost"] for row in rows.values() if row["seeds"] == 1]
    assert policy_costs == pytest.approx(5 * [evaluate_costs([checkpoint.policy(SCENARIO)]).mean()])
    assert policy.scenario == checkpoint.scenario
    assert list(Path().iterdir()) == [Path("a.ckpt")]
    assert list(comparison.table["controller"]).count("consensus") == 1
    assert rows["averaging"]["cost"] != rows["averaging (baseline)"]["cost"]
    assert "not evaluated at the other swarm sizes: averaging" in comparison.notes


def test_policy_module_is_evaluated_by_its_policy():
    module = fw.PolicyModule(SCENARIO, fw.Gnn(), fw.Cloning())
    row = get_rows(run_comparison({"module": module}))["module"]
    assert row["cost"] == pytest.approx(evaluate_costs([module.policy]).mean())


def test_sources_incompatible_with_scenario_are_rejected():
    gnn = fw.Gnn().build(SCENARIO)
    flooding = fw.classical("flooding", SCENARIO)
    cases = [
        (["pretrained:mobile", "pretrained:static"], None, "static' has scenario=static, not mobile"),
        ([gnn, gnn.with_scenario(SCENARIO.replace(degree=3))], None, "scenario.degree=3, not 2"),
        (["pretrained:flocking"], SCENARIO, "'pretrained:flocking' does not fit scenario 'mobile'"),
        ([gnn], fw.Flocking(), "requires the observations of 'mobile'"),
        ([gnn], SCENARIO.replace(dimensions=3), "does not fit scenario 'mobile' in 3-D"),
        ([flooding], SCENARIO.replace(agents=5), "built with scenario.agents=12, not 5"),
        ([gnn], "mobile", "expected a scenario object"),
    ]
    for sources, scenario, message in cases:
        with pytest.raises(fw.FlockwiseError, match=message):
            run_comparison(sources, scenario=scenario)


def test_group_that_is_not_seeds_of_one_recipe_is_rejected():
    gnn = fw.Gnn().build(SCENARIO)
    checkpoint = fw.load_checkpoint("pretrained:mobile")
    cases = [
        ([gnn, fw.Gnn().build(SCENARIO)], "the same weights"),
        ([gnn, fw.Filter().build(SCENARIO)], "architectures differ"),
        ([checkpoint, replace(checkpoint, method=fw.Cloning(), run_id=None)], "different method settings"),
        ([gnn, fw.classical("local", SCENARIO)], "has no seeds"),
    ]
    for group, message in cases:
        with pytest.raises(fw.FlockwiseError, match=message):
            run_comparison({"x": group})


def test_empty_or_unknown_sources_are_rejected():
    gnn = fw.Gnn().build(SCENARIO)
    cases = [
        ({"x": gnn, "y": []}, r"runs\['y'\] is empty"),
        ({"x": []}, r"runs\['x'\] is empty"),
        ([], "runs is empty"),
        ([[gnn]], "map a name to a list"),
        ([fw.Gnn()], "cannot compare a Gnn"),
        (["missing.ckpt"], "does not exist"),
        (["3f2a"], "cannot find '3f2a'; expected a run id"),
    ]
    for sources, message in cases:
        with pytest.raises(fw.FlockwiseError, match=message):
            run_comparison(sources)


def test_custom_requirement_and_cost_unit_are_shown():
    policy = fw.Gnn().build(EnergyTask(**TINY_SCENARIO))
    comparison = run_comparison(policy)
    expected = fw.evaluate(policy, EPISODE_COUNT, explain=True).figures()["slow_fraction"]
    assert comparison.format_rows()[0]["slow"].startswith(f"{expected:.1%} ± ")
    assert comparison.title.endswith("cost in J")
    assert comparison.figures()["message_size"].axes[0].get_ylabel() == "cost (J)"


def test_safe_fraction_matches_evaluation():
    policy = fw.Gnn().build(fw.Collision(**TINY_SCENARIO, grace_time=0.0, safe_distance=5.0))
    expected = fw.evaluate(policy, EPISODE_COUNT).per_episode["safe"].mean()
    assert get_rows(run_comparison([policy]))["gnn"]["safe_fraction"] == expected


def test_success_and_arrival_intervals_match_independent_estimates():
    episode_count = 12
    controller = fw.classical("direct", fw.Navigation(agents=6, steps=90))
    comparison = run_comparison(controller, episodes=episode_count)
    (row,) = get_rows(comparison).values()
    metrics = fw.evaluate(controller, episode_count).per_episode
    quantile = stats.t.ppf(0.975, episode_count - 1)
    assert 0 < row["success_fraction"] < 1
    assert row["success_fraction_ci95"] == pytest.approx(quantile * stats.sem(metrics["success_fraction"]))

    weights, times = metrics["arrived_fraction"], np.nan_to_num(metrics["arrival_time"])
    assert row["arrival_time"] == pytest.approx(np.average(times, weights=weights))
    masks = ~np.eye(episode_count, dtype=bool)
    jackknife_means = [np.average(times[mask], weights=weights[mask]) for mask in masks]
    jackknife_error = np.sqrt((episode_count - 1) * np.var(jackknife_means))
    assert row["arrival_time_ci95"] == pytest.approx(quantile * jackknife_error, rel=0.1)
    (cells,) = comparison.format_rows()
    assert "±" in cells["success"] and "±" in cells["arrival (s)"]


def test_equal_outcomes_of_distinct_episodes_get_binomial_bound():
    comparison = run_comparison(fw.classical("direct", fw.Navigation(agents=2, steps=2)), episodes=12)
    (row,) = get_rows(comparison).values()
    assert row["success_fraction"] == 0
    assert row["success_fraction_ci95"] == pytest.approx(stats.binomtest(0, 12).proportion_ci().high)
    assert comparison.format_rows()[0]["arrival (s)"] == "–"


def test_identical_episodes_have_no_interval():
    Path("starts.csv").write_text("x,y\n0,0\n0,1\n")
    Path("goals.csv").write_text("x,y\n0.5,0\n0.5,1\n")
    Path("map.csv").write_text("x,y,radius\n3,3,0.2\n")
    scenario = fw.Navigation(layout="starts.csv", goals="goals.csv", map="map.csv", steps=60)
    comparison = run_comparison("pretrained:navigation", scenario=scenario)
    assert list(comparison.table["success_fraction"]) == [1, 1]
    assert comparison.table.filter(like="_ci95").isna().all(axis=None)
    assert "±" not in str(comparison.format_rows())
    assert "one episode repeated 4 times" in comparison.title
    axis_label = comparison.figures()["ranking"].axes[0].get_xlabel()
    assert "interval" not in " ".join([comparison.title, *comparison.notes, axis_label])


def test_command_accepts_checkpoint_path_and_figure_format(cli):
    replace(fw.load_checkpoint("pretrained:mobile"), scenario=SCENARIO).save("my policy.ckpt")
    output = cli("compare episodes=3 sizes=[] out=paper format=pdf", ["runs=my policy.ckpt"])
    assert "episodes only, not its training: my policy.ckpt" in output
    assert Path("paper/ranking.pdf").read_bytes().startswith(b"%PDF")
    assert not list(Path().rglob("*.png"))
    assert not Path("mlflow.db").exists()


def test_save_writes_svg_and_rejects_unknown_format():
    comparison = run_comparison({"my policy": fw.Gnn().build(EnergyTask(**TINY_SCENARIO))})
    comparison.save("paper", format="svg")
    assert "my policy</text>" in Path("paper/ranking.svg").read_text(encoding="utf-8")
    with pytest.raises(fw.FlockwiseError, match="unknown format 'jpg'"):
        comparison.save("other", format="jpg")
    assert not Path("other").exists()
