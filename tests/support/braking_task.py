"""A user-defined task with a terminal cost, and a requirement that is one of its measures."""

import flockwise as fw


class Braking(fw.Task):
    """Penalizes the speed at the last step only, and requires a speed below 1 m/s at every step."""

    name = "terminal_braking"
    inputs = ("velocity",)
    requirements = ("slow_fraction",)

    def draw(self, random):
        return {name: random.normal(size=(self.agents, 2)) for name in ("positions", "velocities")}

    def observe(self, state):
        return {"velocity": state.velocities}

    def costs(self, state, actions):
        terms = {"effort": state.mean(actions.square().sum(-1))}
        if state.step == self.steps - 1:
            terms["speed"] = state.mean(state.velocities.square().sum(-1))
        return terms

    def measures(self, state):
        return {"slow_fraction": state.mean((state.velocities.norm(dim=-1) < 1).float())}
