"""The architectures and controllers that tests are parametrized over."""

import torch

import flockwise as fw
from flockwise.config.registry import MODELS

TASK_SPECIFIC_MODELS = ("navigator", "assigner")
ARCHITECTURES = {
    name: MODELS.build({"name": name}) for name in MODELS.built_in if name not in TASK_SPECIFIC_MODELS
}
ARCHITECTURES["deep gnn"] = fw.Gnn(widths=(6, 5), taps=(2, 3, 2), shift="mean")
GENERIC_ARCHITECTURES = [name for name in ARCHITECTURES if name != "adaptive"]  # these support every task


def list_architectures(scenario):
    """Return the keys of `ARCHITECTURES` that support `scenario`."""
    return list(ARCHITECTURES) if "reference" in scenario.inputs else GENERIC_ARCHITECTURES


def build_test_controller(name, scenario):
    """Return the classical controller `name`, or a policy with perturbed weights, so that none is zero."""
    if name not in ARCHITECTURES:
        return fw.classical(name, scenario)
    return build_perturbed_policy(ARCHITECTURES[name], scenario)


def build_perturbed_policy(model, scenario):
    """Build a policy of `model`, and add noise to its weights so that none is zero."""
    policy = model.build(scenario)
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter += 0.05 * torch.randn(parameter.shape, generator=generator)
    return policy


def has_same_weights(source, other_source):
    """Return whether the checkpoints `source` and `other_source` have exactly equal weights."""
    weights, other_weights = fw.load_checkpoint(source).weights, fw.load_checkpoint(other_source).weights
    return all(torch.equal(weights[name], other_weights[name]) for name in weights)
