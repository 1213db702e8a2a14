"""Connected components of a padded graph."""

import torch
from scipy.sparse.csgraph import connected_components

from flockwise.ops.capacity import Capacities
from flockwise.ops.search import build_radius_graph


def test_component_labeling_requests_more_rounds_until_it_converges():
    order = torch.randperm(120, generator=torch.Generator().manual_seed(0))
    positions = torch.stack([order + order // 100, torch.zeros(120)], 1)[None]  # two shuffled path graphs
    capacities = Capacities()
    capacities.sizes["label rounds"] = 1
    graph = build_radius_graph(positions, 1.0, capacities)
    labels = graph.label_components(capacities)
    retry_count = 0
    while capacities.grow({name: int(demand) for name, demand in capacities.pop_demands().items()}):
        labels = graph.label_components(capacities)
        retry_count += 1
    expected = torch.tensor(connected_components(build_radius_graph(positions, 1.0).to_scipy())[1])
    assert retry_count > 0
    assert torch.equal(labels[:, None] == labels, expected[:, None] == expected)
