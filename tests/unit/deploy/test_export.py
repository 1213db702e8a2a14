"""The arguments that `export` rejects before it traces the step."""

from pathlib import Path

import pytest

import flockwise as fw

SCENARIO = fw.Mobile(agents=4, steps=3)


class UndeclaredSpectralPolicy(fw.Policy):
    """Uses the spectral shift without setting `uses_global_information`."""

    message_size = 2

    def forward(self, observation, inbox, memory):
        shift, sent = inbox.shift("spectral")
        return shift(sent), memory, observation.reference


def test_export_rejects_spectral_shift():
    with pytest.raises(fw.FlockwiseError, match="eigenvalue"):
        fw.export(fw.Gnn(shift="spectral").build(fw.Static()), "agent.onnx")


def test_export_rejects_undeclared_global_information(tmp_path):
    policy = UndeclaredSpectralPolicy(fw.Static(agents=5, steps=3))
    assert not policy.uses_global_information
    assert fw.simulate(policy).actions.any()
    with pytest.raises(fw.FlockwiseError, match="eigenvalue"):
        fw.export(policy, "agent.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["centralized", "averaging", "flooding"])
def test_export_rejects_controller_without_fixed_size_step(name):
    with pytest.raises(fw.FlockwiseError, match=f"{name} cannot run on a robot"):
        fw.export(fw.classical(name, fw.Mobile()), "agent.onnx")


@pytest.mark.parametrize(
    ("existing_name", "output_name"), [("a.onnx", "a.onnx"), ("a.c", "a.c"), ("a.h", "a.c")]
)
def test_export_does_not_overwrite_user_file(tmp_path, existing_name, output_name):
    Path(existing_name).write_text("int main(void);")
    with pytest.raises(fw.FlockwiseError, match=f"{existing_name}' was not written by flockwise"):
        fw.export(fw.classical("local", SCENARIO), output_name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["int main(void);"]


@pytest.mark.parametrize(
    ("output_name", "settings", "message"),
    [
        ('a"b.c', {}, "C cannot include a header"),
        ("a.onnx", {"max_bodies": 4}, "only a .c file has a capacity"),
        ("a.c", {"max_obstacles": 4}, "senses no obstacles"),
        ("a.c", {"max_bodies": 0}, "max_bodies=0"),
        ("a.onnx", {"episode": 1}, "unknown setting 'episode'"),
    ],
)
def test_export_rejects_invalid_argument(output_name, settings, message):
    with pytest.raises(fw.FlockwiseError, match=message):
        fw.export(fw.classical("local", SCENARIO), output_name, **settings)
