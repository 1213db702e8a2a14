"""A scenario, an architecture and a method that are defined as in a notebook: in no importable module."""

import torch

import flockwise as fw
from tests.support.tiny_plans import TINY_METHOD, TINY_SCENARIO, TINY_TRAINER

NOTEBOOK_TEMPLATE = """
GAIN = {gain}

class Windy(fw.Mobile):
    name = "windy"
    gust: float = 0.5

    def draw(self, random):
        episode = super().draw(random)
        return episode | dict(velocities=episode["velocities"] + self.gust)

class Reflex(fw.Architecture):
    name = "reflex"

    def create(self, scenario, inputs, random):
        return ReflexPolicy(scenario, inputs, random)

class ReflexPolicy(fw.Policy):
    message_size = 0

    def __init__(self, scenario, inputs, random):
        super().__init__(scenario)
        self.inputs = inputs
        self.layer = fw.initialized(torch.nn.Linear, scenario.input_size(inputs), 2, random=random)

    def forward(self, observation, inbox, memory):
        return {factor} * self.layer(fw.features(self.inputs, observation, inbox)), memory, memory

class LastStep(fw.Method):
    name = "last_step"

    def losses(self, policy, batch):
        *_, last = fw.rollout(policy, fw.episodes_in(batch))
        yield last.cost().mean()
"""


def execute_notebook(gain="1.0", factor="GAIN"):
    """Define the classes and return their namespace. `gain` and `factor` are Python expressions."""
    namespace = {"fw": fw, "torch": torch, "__name__": "notebook"}
    exec(NOTEBOOK_TEMPLATE.format(gain=gain, factor=factor), namespace)
    return namespace


def create_notebook_plan(namespace, seed=0, **trainer_settings):
    """Return a tiny plan that uses the classes in `namespace`."""
    return fw.Plan(
        namespace["Windy"](**TINY_SCENARIO, gust=2),
        namespace["Reflex"](),
        namespace["LastStep"](**TINY_METHOD),
        seed,
        trainer=fw.TrainerSettings(**TINY_TRAINER, **trainer_settings),
    )
