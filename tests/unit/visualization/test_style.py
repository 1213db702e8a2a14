"""The colours of controllers."""

from flockwise.visualization.style import CLASSICAL_COLOURS, POLICY_COLOURS, get_line_style


def test_built_in_and_unknown_controllers_have_distinct_colours():
    colours = [get_line_style(name)["color"] for name in ("unknown", *CLASSICAL_COLOURS, *POLICY_COLOURS)]
    assert len(set(colours)) == len(colours)


def test_first_token_of_label_selects_colour():
    assert get_line_style("conv GATv2Conv")["color"] == POLICY_COLOURS["conv"]
    assert get_line_style("reading_consensus")["color"] == CLASSICAL_COLOURS["reading_consensus"]
