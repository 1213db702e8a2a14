"""The difference between two GPU trainings with the same seed. A GPU sums in no fixed order."""

from torch.nn.utils import parameters_to_vector

import flockwise as fw
from benchmarks.markdown import Rows
from benchmarks.training import train_gnn


def measure_repeatability(device: str = "cuda") -> Rows:
    """Train the lab's GNN twice with each method on `device`, and compare the weights and test costs."""
    rows = []
    for method in (fw.Dagger(), fw.ClosedLoop()):
        modules = [train_gnn(fw.Mobile(), method, device) for _ in range(2)]
        first, second = (parameters_to_vector(module.parameters()).detach() for module in modules)
        costs = [fw.evaluate(module.policy, device=device).cost for module in modules]
        rows.append(
            {
                "method": f"`{method.name}`",
                "relative distance of the weights": f"{(first - second).norm() / first.norm():.1g}",
                "test costs": " and ".join(f"{cost:.4f}" for cost in costs),
            }
        )
    return rows
