"""The `adaptive` architecture, which creates a policy of either version."""

import torch

from flockwise.config.models import AdaptiveSettings
from flockwise.controllers.policies.adaptive.policy import AdaptivePolicy
from flockwise.controllers.policies.adaptive_v1.policy import AdaptivePolicyV1
from flockwise.controllers.policy import Architecture, Policy
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.features import OFFSET_FEATURES
from flockwise.scenarios.task import Task

POLICY_CLASSES = {1: AdaptivePolicyV1, 2: AdaptivePolicy}


class Adaptive(AdaptiveSettings, Architecture):
    """Self-healing consensus, with a small network that blends two estimates of the mean reading.

    It recovers from lost messages, reboots and dropouts, and compensates for latency. It needs a scenario
    whose inputs are `velocity` and `reference`. Its weights do not depend on the number of dimensions.

    Args:
        width: The width of the network's two hidden layers.
        healing: Whether errors in the mean reading decay. False is an ablation.
        version: 2, or 1 for the architecture of the checkpoints that release 0.2.0 saved.
    """

    name = "adaptive"

    def create(self, scenario: Task, inputs: tuple[str, ...], random: torch.Generator) -> Policy:
        """Create the policy. See `Architecture.create` for the arguments.

        Raises:
            FlockwiseError: If `inputs`, apart from offset features, are not `velocity` and `reference`.
        """
        if set(inputs) - OFFSET_FEATURES.keys() != {"velocity", "reference"}:
            raise FlockwiseError(
                f"model=adaptive needs the inputs velocity and reference, but '{scenario.name}' "
                f"has {', '.join(inputs)}; use model=gated"
            )
        return POLICY_CLASSES[self.version](self, scenario, inputs, random)
