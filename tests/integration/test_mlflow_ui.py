"""`flockwise ui`: its output, and its links in a real browser."""

import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from flask import Flask
from playwright.sync_api import expect

import flockwise as fw
from flockwise.tracking.links import blueprint, build_links
from flockwise.tracking.store import Store
from flockwise.tracking.tags import PARENT_TAG
from flockwise.tracking.tracked_run import create_metrics
from tests.support.browser import INJECTION_TEXT, open_browser_page, requires_browser
from tests.support.forked_process import shares_forkserver
from tests.support.servers import find_free_port
from tests.support.tiny_plans import TINY_OVERRIDES

OLD_SWEEP_SIZE = 11  # by default MLflow's charts draw only ten runs
TRACES_PER_RUN = 2  # the raw curve and the smoothed curve


def add_run(store, name, metrics, **tags):
    """Create a training run that has logged `metrics` at steps 0 and 1."""
    run = store.start_run(name, {"kind": "training", **tags})
    run.log_batch([*create_metrics(metrics, step=0), *create_metrics(metrics, step=1)])


def test_sweep_link_returns_404_without_sweep(store):
    app = Flask(__name__)
    app.register_blueprint(blueprint)
    response = app.test_client().get("/flockwise/sweep")
    assert response.status_code == 404
    assert "no sweep yet" in response.text


def test_ui_without_database_fails_and_creates_no_file(cli, monkeypatch):
    monkeypatch.setattr("flockwise.tracking.ui._run_app", lambda *_: None)
    with pytest.raises(fw.FlockwiseError, match="no runs here yet"):
        cli(f"ui port={find_free_port()}")
    assert not list(Path().iterdir())


def test_ui_prints_links_and_reports_empty_experiment(store, cli, monkeypatch):
    monkeypatch.setattr("flockwise.tracking.ui._run_app", lambda *_: None)
    port = find_free_port()
    assert "has no runs yet" in cli(f"ui port={port}")
    add_run(store, "first", {"val/cost": 1.0})
    output = cli(f"ui port={port}")
    assert "has no runs yet" not in output
    links = dict(re.findall(r"(.+): (http\S+)", output))
    assert list(links) == ["all runs", "all runs, by epoch", "latest sweep", "latest sweep, by epoch"]
    assert links == build_links(f"http://127.0.0.1:{port}")


@requires_browser
@shares_forkserver
def test_links_open_persistent_views_of_current_runs(tracking_server, cli, monkeypatch, no_plots):
    monkeypatch.chdir(tracking_server.directory)
    store = Store()
    with store.start_parent_run("sweep", "old sweep") as old_sweep:
        for index in range(OLD_SWEEP_SIZE):
            add_run(store, f"old {index}", {"val/cost": 1.0 + index}, **{PARENT_TAG: old_sweep.run_id})
    add_run(store, INJECTION_TEXT, {"test/cost": 1.0, "val/cost": 1.0})
    links = build_links(tracking_server.url)

    with open_browser_page() as page:
        page.goto(links["latest sweep, by epoch"])
        assert_view_persists(page, locate_cost_chart(page), f"old {OLD_SWEEP_SIZE - 1}")
        expect(locate_traces(page)).to_have_count(TRACES_PER_RUN * OLD_SWEEP_SIZE)

        # The links must also show a sweep that starts after the server.
        cli(
            f"train -m method.learning_rate=0.03,0.0001 {TINY_OVERRIDES} method.epochs=1 trainer.plot_every=1"
        )
        runs = sorted(store.search_finished_trainings(), key=lambda run: run.data.metrics["test/cost"])
        best, worst = (run.info for run in runs)

        page.goto(links["all runs"])
        assert_view_persists(page, locate_column(page, "test/cost"), INJECTION_TEXT)
        expect(locate_link(page, "sweep over method.learning_rate")).to_be_visible()
        expect(locate_link(page, best.run_name)).to_be_visible()

        page.goto(links["all runs, by epoch"])
        assert_chart_has_distinct_curves(page, len(store.search_runs(kind="training")), best.run_name)

        page.goto(links["latest sweep"])
        assert_table_lists_sweep(page, [best.run_name, worst.run_name])

        locate_link(page, best.run_name).click()
        assert_run_page_shows_images(page, best.run_id)


def locate_link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def locate_column(page, key):
    return page.locator(f".ag-header-cell[col-id$='`{key}`']")


def locate_cost_chart(page):
    return page.get_by_role("heading", name="val/cost").first


def locate_traces(page):
    return page.locator(".js-plotly-plot").first.locator(".scatterlayer .trace")


def expect_cost_image(page, run_id, epoch):
    """Return a context that waits for the browser to download the cost plot of `run_id` at `epoch`."""
    pattern = re.compile(rf"cost\Wstep\W{epoch}\W.*{run_id}")
    return page.expect_response(lambda response: response.ok and pattern.search(unquote(response.url)))


def assert_view_persists(page, element, run_name):
    """Assert that `element` is in the viewport now, after a reload, and after Back from run `run_name`."""
    expect(element).to_be_in_viewport(ratio=0.9)
    page.reload()
    expect(element).to_be_in_viewport(ratio=0.9)
    locate_link(page, run_name).click()
    expect(page.get_by_role("tab", name="Model metrics")).to_be_visible()
    page.go_back()
    expect(element).to_be_in_viewport(ratio=0.9)


def assert_chart_has_distinct_curves(page, training_count, run_name):
    """Assert that the chart has `training_count` colors, and that its legend has `run_name` but no sweep."""
    expect(locate_cost_chart(page)).to_be_in_viewport(ratio=0.9)
    traces = locate_traces(page)
    expect(traces).to_have_count(TRACES_PER_RUN * training_count)
    colors = traces.locator(".js-line").evaluate_all("paths => paths.map(path => path.style.stroke)")
    assert len(set(colors)) == training_count
    expect(page.get_by_text(f"{run_name} (val/cost)").first).to_be_attached()
    expect(page.get_by_text(re.compile(r"sweep.* \(val/cost\)"))).to_have_count(0)


def assert_table_lists_sweep(page, run_names):
    """Assert that the table lists `run_names` in order, with their cost and the swept setting."""
    for key in ("method.learning_rate", "test/cost"):
        expect(locate_column(page, key)).to_be_in_viewport(ratio=0.9)
    for index, run_name in enumerate(run_names):
        expect(page.locator(f"[row-index='{index}']").get_by_text(run_name)).to_be_visible()
    expect(locate_link(page, INJECTION_TEXT)).to_have_count(0)


def assert_run_page_shows_images(page, run_id):
    """Assert that the images of `run_id` come first, follow the epoch slider, and enlarge on a click."""
    thumbnail = page.locator("img[src^=blob]").first
    with expect_cost_image(page, run_id, epoch=0):
        page.get_by_role("tab", name="Model metrics").click()
    expect(thumbnail).to_be_in_viewport()
    expect(page.get_by_role("heading", name="velocities", exact=True)).to_be_visible()
    expect(page.get_by_role("heading", name="paths", exact=True)).to_have_count(0)  # `static` logs no paths
    with expect_cost_image(page, run_id, epoch=1):
        page.get_by_role("slider").first.press("ArrowRight")
    page.wait_for_function("document.querySelector('img[src^=blob]')?.naturalWidth")
    thumbnail.click(force=True)
    page.wait_for_function("[...document.images].some(image => image.naturalWidth >= 700)")
