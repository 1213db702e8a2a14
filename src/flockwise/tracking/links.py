"""The links that `flockwise ui` prints. Each opens a page that configures a view of the current runs.

MLflow discards a shared view's columns and charts on a reload, and cannot share the layout of a run's page.
It does persist the browser's local storage, so each page writes to that and then redirects to MLflow.
"""

import json
from dataclasses import dataclass
from urllib.parse import urlencode

from flask import Blueprint, abort, render_template_string

from flockwise.tracking.store import Store
from flockwise.tracking.tags import PARENT_TAG
from flockwise.tracking.views import (
    assign_colors,
    build_experiment_page_state,
    build_row_state,
    build_run_page_state,
    build_sort_query,
)

URL_PREFIX = "/flockwise"
STORAGE_KEY_PREFIX = "MLflowLocalStorage-1.1"
UI_PREFERENCES = {
    "mlflow.workflowType_v1": "machine_learning",  # by default a run's page has the GenAI menu
    "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": True,  # its panel would cover a quarter of the window
}
MAX_RUN_PAGES = 300  # local storage is small, so only the newest runs get a layout
REDIRECT_TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>flockwise</title>
<script>
  try {
    for (const [key, state] of {{ items | tojson }}) localStorage.setItem(key, JSON.stringify(state));
    const colors = JSON.parse(localStorage.getItem("experimentRunColors"));
    localStorage.setItem("experimentRunColors", JSON.stringify({ ...colors, ...{{ colors | tojson }} }));
  } finally {
    location.replace({{ target_url | tojson }});
  }
</script>
</html>
"""
NO_SWEEP_MESSAGE = "There is no sweep yet. Run one, as in: flockwise train -m seed=0,1,2"


@dataclass(frozen=True)
class View:
    """The runs that a link selects, and whether it shows them as charts or as a table."""

    title: str
    is_latest_sweep: bool
    is_chart_mode: bool


VIEWS = {
    "runs": View("all runs", is_latest_sweep=False, is_chart_mode=False),
    "runs-by-epoch": View("all runs, by epoch", is_latest_sweep=False, is_chart_mode=True),
    "sweep": View("latest sweep", is_latest_sweep=True, is_chart_mode=False),
    "sweep-by-epoch": View("latest sweep, by epoch", is_latest_sweep=True, is_chart_mode=True),
}

blueprint = Blueprint("flockwise", __name__, url_prefix=URL_PREFIX)


def build_links(base_url: str) -> dict[str, str]:
    """Return the URL of each view by title, for the server at `base_url`."""
    return {view.title: f"{base_url}{URL_PREFIX}/{name}" for name, view in VIEWS.items()}


@blueprint.get("/<name>")
def open_view(name: str) -> str:
    """Return the page that writes the view `name` to local storage and redirects to the experiment."""
    view = VIEWS.get(name) or abort(404)
    store = Store()
    all_runs = store.search_runs()
    runs = [run for run in all_runs if run.data.tags.get("kind") == "training"]
    # Without an explicit empty filter, MLflow restores the filter of the previous visit.
    query = {"workflowType": "machine_learning", "searchFilter": ""}
    if view.is_latest_sweep:
        sweeps = store.search_runs(kind="sweep") or abort(404, NO_SWEEP_MESSAGE)
        sweep_id = sweeps[0].info.run_id
        runs = [run for run in runs if run.data.tags.get(PARENT_TAG) == sweep_id]
        query |= {"searchFilter": f"tags.`{PARENT_TAG}` = '{sweep_id}'", **build_sort_query(runs)}
    if view.is_chart_mode:
        query["compareRunsMode"] = "CHART"
    experiment_id = store.get_or_create_experiment()
    experiment_key = f"{STORAGE_KEY_PREFIX}-ExperimentPage-{json.dumps([experiment_id])}-ReactComponentState"
    items = [
        *UI_PREFERENCES.items(),
        (experiment_key, build_experiment_page_state(runs) | build_row_state(all_runs)),
        *(
            (f"{STORAGE_KEY_PREFIX}-RunPage-{run.info.run_id}-model-chartUIState", build_run_page_state(run))
            for run in runs[:MAX_RUN_PAGES]
        ),
    ]
    return render_template_string(
        REDIRECT_TEMPLATE,
        items=items,
        colors=assign_colors(runs if view.is_latest_sweep else all_runs),
        target_url=f"/#/experiments/{experiment_id}/runs?{urlencode(query)}",
    )
