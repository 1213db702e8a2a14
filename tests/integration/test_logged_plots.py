"""The plots that a training run logs."""

import lightning
import matplotlib
from matplotlib.text import Text

import flockwise as fw
from tests.support.figures import BROKEN_RC_PARAMS, parametrize_dimensions
from tests.support.tiny_plans import TINY_SCENARIO, create_tiny_plan

THUMBNAIL_PIXELS = 256  # the longer side of an image thumbnail in MLflow
MIN_TEXT_PIXELS = 9
POINTS_PER_INCH = 72


def test_training_logs_plots_despite_broken_rc_params(store):
    with matplotlib.rc_context(BROKEN_RC_PARAMS):
        original_params = matplotlib.rcParams.copy()
        result = fw.train(create_tiny_plan("cloning", epochs=1, trainer={"plot_every": 2}))
        assert matplotlib.rcParams.copy() == original_params
    assert {path.stem for path in result.folder.glob("*.png")} == {"cost", "paths", "velocities"}
    assert store.client.list_artifacts(result.run_id, "images")


@parametrize_dimensions
def test_logged_plots_are_legible_at_thumbnail_size(dimensions):
    figures = {}

    class RecordingPlots(fw.Plots):
        def log_figure(self, trainer, name, figure, epoch):
            figures[name] = figure

    scenario = fw.Mobile(**TINY_SCENARIO, dimensions=dimensions)
    method = fw.Cloning(episodes=2, row_updates=1)
    trainer = lightning.Trainer(
        max_epochs=1, logger=False, enable_checkpointing=False, callbacks=[RecordingPlots(2)]
    )
    trainer.fit(fw.PolicyModule(scenario, fw.Gnn(), method), fw.SwarmDataModule(scenario, method, 0, 2))
    assert set(figures) == {"cost", "paths", "velocities"}
    for figure in figures.values():
        figure.draw_without_rendering()
        pixels_per_point = THUMBNAIL_PIXELS / max(figure.get_size_inches()) / POINTS_PER_INCH
        min_font_size = min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text())
        assert min_font_size * pixels_per_point >= MIN_TEXT_PIXELS
        (legend,) = figure.legends
        assert legend.get_window_extent().width <= figure.bbox.width
