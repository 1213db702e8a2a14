"""The `export` command and function: the guard's default, the validation, the datasheet and C output."""

import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest

import flockwise as fw
from flockwise.config.registry import SCENARIOS
from flockwise.deploy import export as export_module
from tests.support.default_dtype import use_default_float64
from tests.support.exported_agents import (
    CANNOT_BRAKE,
    FAULT,
    OK,
    STRICT_GCC_COMMAND,
    export_unguarded,
    open_session,
    requires_gcc,
)

SCENARIO = fw.Mobile(agents=4, steps=3)


class DynamicShapePolicy(fw.Policy):
    """Reads `edge_index`, whose size depends on the data."""

    message_size = 2

    def forward(self, observation, inbox, memory):
        return inbox.messages[inbox.edge_index[0]].sum(0, keepdim=True), memory, observation.reference


@pytest.fixture
def trace_mock():
    """Replace `trace_robot`, which takes seconds, with a mock that returns an empty graph."""
    graph = onnx.helper.make_model(onnx.helper.make_graph([], "empty", [], []))
    with mock.patch.object(export_module, "trace_robot", return_value=graph) as trace_robot:
        yield trace_robot


@pytest.fixture
def run_export(cli):
    """Return a function that runs the `export` command, and returns its output without line wrapping."""
    return lambda overrides: " ".join(cli(f"export {overrides}").split())


def save_untrained_checkpoint(scenario, path):
    model = fw.Gnn()
    weights = model.build(scenario).state_dict()
    fw.Checkpoint("", scenario, model, None, scenario.inputs, weights).save(path)


def test_command_writes_guarded_float32_step_and_prints_datasheet(run_export):
    scenario_overrides = "scenario=mobile scenario.agents=8 scenario.steps=30 scenario.max_speed=1.5"
    with use_default_float64():
        output = run_export(f"{scenario_overrides} controller=local episodes=4")
    session = open_session("agent.onnx")
    assert {tensor.type for tensor in [*session.get_inputs(), *session.get_outputs()]} == {"tensor(float)"}
    assert {"nearby_offsets", "nearby_velocities"} < {tensor.name for tensor in session.get_inputs()}
    assert [tensor.name for tensor in session.get_outputs()] == ["action", "next_memory", "message"]
    assert "top speed of 1.5 m/s" in output
    assert "every body sensed within 2.69 m" in output
    for heading in "assumes", "promise", "measured":
        assert f"{heading}: {session.get_modelmeta().custom_metadata_map[heading]}" in output


@pytest.mark.parametrize(
    ("overrides", "has_guard", "expected_text"),
    [
        ("pretrained:mobile", True, "the guard keeps agents 1 m apart"),
        ("pretrained:mobile scenario.guard=false", False, "none, as the guard is disabled"),
        ("pretrained:navigation scenario.guard=false", False, "none, as the guard is disabled"),
        ("pretrained:flocking", False, "'flocking' can have no guard"),
        ("pretrained:navigation scenario.rays=16", True, "16 evenly spaced rays, be at least 0.067"),
        ("pretrained:navigation scenario.observation_noise=0.002", True, "this is statistical"),
    ],
)
def test_command_prints_safety_guarantee(run_export, trace_mock, overrides, has_guard, expected_text):
    assert expected_text in run_export(f"checkpoint={overrides} episodes=0")
    (robot,) = trace_mock.call_args.args
    assert (robot.guard is not None) == has_guard


@pytest.mark.usefixtures("trace_mock")
@pytest.mark.parametrize(
    ("scenario", "guard", "expected"),
    [
        (None, None, True),
        (None, False, False),
        (fw.Mobile().replace(agents=5), None, True),
        (SCENARIOS.build(fw.Mobile().to_spec()), None, True),
        (fw.Mobile(guard=False), None, True),
    ],
)
def test_export_includes_guard_unless_argument_disables_it(scenario, guard, expected):
    policy = fw.load_policy("pretrained:mobile", scenario)
    assert fw.export(policy, "agent.onnx", guard=guard, episodes=0).metadata["guard"] == expected
    assert not policy.scenario.guard


@pytest.mark.usefixtures("trace_mock")
@pytest.mark.parametrize("name", ["mobile", "collision"])
def test_tracking_packet_fits_crazyflie_radio(name):
    datasheet = fw.export(fw.load_policy(f"pretrained:{name}"), "agent.onnx", episodes=0)
    assert datasheet.metadata["packet_bytes"] <= 60


@pytest.mark.usefixtures("trace_mock")
def test_export_adds_guard_to_policy_trained_without_it(run_export):
    save_untrained_checkpoint(fw.Navigation(guard=False), "a.ckpt")
    assert fw.export(fw.load_policy("a.ckpt"), "agent.onnx", episodes=0).metadata["guard"]
    overrides = "checkpoint=a.ckpt episodes=0"
    assert "the guard keeps agents" in run_export(overrides)
    assert "none, as the guard is disabled" in run_export(f"{overrides} scenario.guard=false")


@pytest.mark.usefixtures("trace_mock")
def test_policy_worse_than_baseline_is_rejected_only_at_untrained_settings(run_export):
    save_untrained_checkpoint(fw.Mobile(agents=8, steps=30), "a.ckpt")
    with pytest.raises(fw.FlockwiseError, match=r"not trained for scenario.agents=9, where a baseline"):
        run_export("checkpoint=a.ckpt scenario.agents=9 episodes=4")
    assert not Path("agent.onnx").exists()
    assert "THE POLICY LOSES TO" in run_export("checkpoint=a.ckpt episodes=4")
    assert "measured: nothing" in run_export("checkpoint=a.ckpt scenario.agents=9 episodes=0")


@pytest.mark.usefixtures("trace_mock")
def test_policy_better_than_baselines_is_exported_at_untrained_settings(run_export):
    output = run_export("checkpoint=pretrained:mobile scenario.dimensions=3 scenario.steps=40 episodes=4")
    assert "not trained for this scenario.dimensions" in output
    assert "LOSES" not in output


@pytest.mark.parametrize("file_name", ["agent.onnx", "agent.c"])
def test_export_rejects_violated_safety_guarantee(file_name):
    scenario = fw.Navigation(
        agents=12, steps=80, side=1.3, obstacles=3, observation_noise=0.01, guard_margin=0
    )
    with pytest.raises(fw.FlockwiseError, match=r"guarantee fails.*leave scenario.guard_margin unset"):
        fw.export(fw.classical("direct", scenario), file_name, episodes=4)
    assert not list(Path().glob("agent.*"))


@pytest.mark.usefixtures("trace_mock")
def test_export_ignores_collisions_in_episodes_with_unsafe_start():
    scenario = fw.Mobile(agents=20, density=1, steps=3, grace_time=0)
    metadata = fw.export(fw.classical("local", scenario), "agent.onnx", episodes=4).metadata
    assert (metadata["unpromised_fraction"], metadata["safe_fraction"]) == (1, 0)


@pytest.mark.usefixtures("trace_mock")
def test_datasheet_states_no_guarantee_if_margin_is_too_small_for_noise():
    scenario = fw.Navigation(observation_noise=0.002, guard_margin=0.001)
    datasheet = fw.export(fw.classical("direct", scenario), "agent.onnx", episodes=0)
    assert datasheet.sections["promise"].startswith("none, as guard_margin=0.001 is less than")


@pytest.mark.usefixtures("trace_mock")
def test_export_overwrites_previous_export():
    for guard in True, False:
        fw.export(fw.classical("local", SCENARIO), "agent.onnx", guard=guard, episodes=0)
    assert "COLLISIONS ARE POSSIBLE" in onnx.load("agent.onnx").doc_string


def test_unguarded_step_brakes_by_dead_reckoning_once_velocity_is_known():
    session = export_unguarded(fw.classical("local", SCENARIO))
    inputs = {
        tensor.name: np.zeros([size if isinstance(size, int) else 0 for size in tensor.shape], "f4")
        for tensor in session.get_inputs()
    }
    inputs["reference"][0] = 2
    for speed, expected_status, expected_action in (np.nan, CANNOT_BRAKE, 0), (2, OK, 0), (np.nan, FAULT, -3):
        inputs["velocity"][0] = speed
        action, inputs["memory"], _ = session.run(None, inputs)
        assert inputs["memory"][-1] == expected_status
        assert action.tolist() == pytest.approx([expected_action, 0])


@requires_gcc
def test_c_export_escapes_label_and_file_name():
    controller = fw.classical("local", SCENARIO)
    controller.label = "é */ not C /* ??/\n#error \\"
    for _ in range(2):  # the second export must recognize and overwrite the files of the first
        fw.export(controller, "3 drones-é.c", guard=False, episodes=0, max_neighbours=3)
    subprocess.run([*STRICT_GCC_COMMAND.split(), "3 drones-é.c"], check=True)
    header = Path("3 drones-é.h").read_text()
    assert "not C" in header
    assert "agent_3_drones___step(" in header
    assert "MAX_NEIGHBOURS 3\n" in header


def test_c_export_rejects_data_dependent_shapes(tmp_path):
    with pytest.raises(fw.FlockwiseError, match="cannot be written in C"):
        fw.export(DynamicShapePolicy(SCENARIO), "agent.c", guard=False, episodes=0)
    assert not list(tmp_path.iterdir())
