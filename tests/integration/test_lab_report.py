"""The lab report: its data, its MLflow run, and its layout in a browser."""

import re
import shutil
from contextlib import chdir
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import pandas as pd
import pytest
from matplotlib import rc_context

import flockwise as fw
from flockwise.reporting.page import write_page
from flockwise.tracking.store import Store
from tests.support.browser import INJECTION_TEXT, open_browser_page, requires_browser
from tests.support.figures import BROKEN_RC_PARAMS

pytestmark = pytest.mark.xdist_group("reporting")

QUESTION_NUMBERS = ["2.2", "2.4", "3.1", "4.1", "4.2", "4.3", "5.1", "5.2"]
SCENARIO_SIZE = {"agents": 12, "steps": 25}
EPISODE_COUNT = 3


@pytest.fixture(scope="module")
def report(tmp_path_factory, empty_database):
    """A small report whose static GNN already had a run: its directory, page and answers by heading."""
    directory = tmp_path_factory.mktemp("report")
    shutil.copy(empty_database, directory)
    settings = fw.ReportSettings(**SCENARIO_SIZE, episodes=EPISODE_COUNT, epochs=1, updates=3)
    create_trainer_settings = partial(fw.TrainerSettings, test_episodes=2, plot_every=0)
    trainer = create_trainer_settings(validation_episodes=EPISODE_COUNT)
    plan = fw.Plan(fw.Static(**SCENARIO_SIZE), fw.Gnn(), fw.Dagger(epochs=1, row_updates=3), trainer=trainer)
    with (
        chdir(directory),
        patch("flockwise.tracking.results.create_policy_figures", return_value={}),
        patch("flockwise.reporting.report.TrainerSettings", create_trainer_settings),
        patch("flockwise.reporting.page.PRINT_DPI", 40),
        patch("flockwise.reporting.report.write_page", wraps=write_page) as write_page_spy,
    ):
        fw.train(plan, name=INJECTION_TEXT)
        with rc_context(BROKEN_RC_PARAMS):
            page_path = directory / fw.write_report("report", settings)
    *_, answers = write_page_spy.call_args.args
    answers_by_heading = {heading: answer for (heading, _), answer in answers.items()}
    return SimpleNamespace(directory=directory, page_path=page_path, answers=answers_by_heading)


def read_table(report, question_number):
    return pd.read_csv(report.page_path.with_name(f"question-{question_number}.csv"), index_col=0)


def test_report_reuses_finished_run_and_logs_page(report):
    with chdir(report.directory):
        store = Store()
        assert len(store.search_finished_trainings()) == 3
        (run,) = store.search_runs(kind="report")
        assert "index.html" in [artifact.path for artifact in store.client.list_artifacts(run.info.run_id)]


def test_centralized_cost_matches_evaluation(report):
    expected = fw.evaluate(fw.classical("centralized", fw.Static(**SCENARIO_SIZE)), EPISODE_COUNT).cost
    assert list(read_table(report, "2.2")["cost"]) == [pytest.approx(expected)]


def test_only_relative_mass_feature_has_both_symmetries(report):
    is_symmetry_broken = read_table(report, "5.1")[["shifted", "renumbered"]] > 0.01
    assert is_symmetry_broken.to_numpy().tolist() == [[False, False], [True, False], [False, True]]


def test_pretrained_section_names_checkpoint_of_each_scenario(report):
    parameters = report.answers["Beyond the lab"].parameters
    assert list(parameters) == ["static", "mobile", "collision"]
    for scenario_name, description in parameters.items():
        assert re.findall(r"pretrained:(\w+)", description) == [scenario_name]


@pytest.mark.parametrize(
    ("question_number", "expected"), [("4.1", ["mobile", "static"]), ("4.2", [*["mobile"] * 3, "static"])]
)
def test_table_of_mixed_scenarios_has_scenario_column(report, question_number, expected):
    (table,) = report.answers[f"Question {question_number}"].tables
    assert [row["scenario"] for row in table.display_rows] == expected
    assert "mobile" not in table.caption


def test_retraining_answer_describes_architecture_and_training(report):
    parameters = report.answers["Question 4.3"].parameters
    assert "4 taps from 4 to 64 features, tanh, 1 tap from 64 to 2" in parameters["architecture"]
    assert re.search("DAgger in mobile, from the static GNN: 1 epoch with.* 3 upd", parameters["training"])


def test_averaging_plots_share_limits_that_contain_all_data(report):
    all_axes = [axes for figure in report.answers["Question 2.4"].figures.values() for axes in figure.axes]
    ((low, high),) = {axes.get_ylim() for axes in all_axes}
    assert len(all_axes) == 8
    assert all(low < axes.dataLim.ymin and axes.dataLim.ymax < high for axes in all_axes)


def test_avoidance_answer_lists_potential_and_cost_parameters(report):
    parameters = " ".join(map(str, report.answers["Question 5.2"].parameters.values()))
    assert all(text in parameters for text in ("γ = 10 m", "d₀ = 2 m", "μ = 1", "λ = 1"))


def test_avoidance_answer_includes_mobile_gnn_as_baseline(report):
    with chdir(report.directory):
        policy = fw.load_policy("latest:mobile", fw.Collision(**SCENARIO_SIZE))
    expected = fw.evaluate(policy, EPISODE_COUNT).figures()
    row = read_table(report, "5.2").loc["gnn without avoidance"]
    for metric in ("cost", "safe_fraction"):
        assert row[metric] == pytest.approx(expected[metric])
    assert f"avoid ({expected['safe_fraction']:.0%}" in report.answers["Question 5.2"].text


@pytest.fixture(scope="module")
def browser(report):
    """A browser page that shows the report, and the URLs that it requested."""
    with open_browser_page() as page:
        requested_urls = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(report.page_path.as_uri())
        yield SimpleNamespace(page=page, requested_urls=requested_urls)


@requires_browser
def test_page_shows_every_section_and_image(browser):
    page = browser.page
    assert page.locator("h2").all_inner_texts()[2:-1] == [f"Question {number}" for number in QUESTION_NUMBERS]
    assert re.search(r"separation\s+The smallest distance .* 2 s", page.inner_text("#terms"))
    assert all(topic in page.inner_text("#departures") for topic in ("(28)", "(29)", "DAgger"))
    image_widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(image_widths) > 10 and all(image_widths)


@requires_browser
def test_page_escapes_run_name(browser):
    assert INJECTION_TEXT in browser.page.inner_text("body")
    assert not browser.page.locator("#injected").count()


@requires_browser
def test_page_requests_no_external_resources(report, browser):
    urls = [url for url in browser.requested_urls if not url.startswith("data:")]
    assert urls == [report.page_path.as_uri()]


@requires_browser
@pytest.mark.parametrize("width", [320, 390, 560, 810])
def test_page_does_not_overflow_narrow_viewport(browser, width):
    browser.page.set_viewport_size({"width": width, "height": 800})
    script = "elements => elements.map(element => element.getBoundingClientRect().right)"
    assert max(browser.page.locator("td, dd, img").evaluate_all(script)) <= width


@requires_browser
def test_printed_page_does_not_split_figures_or_headers(browser):
    page = browser.page
    script = "elements => elements.map(element => element.getClientRects().length)"
    # CSS columns use the same fragmentation rules as pages, and can be measured.
    page.emulate_media(media="print")
    style = page.add_style_tag(
        content="body { width: 650px; height: 980px; columns: 650px; column-fill: auto }"
    )
    try:
        assert max(page.locator("section").evaluate_all(script)) > 1
        assert set(page.locator("figure, header").evaluate_all(script)) == {1}
    finally:
        style.evaluate("element => element.remove()")
        page.emulate_media(media="screen")
