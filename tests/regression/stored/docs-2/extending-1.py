import flockwise as fw

scenario = fw.Mobile(dimensions=3)
state = scenario.reset(scenario.sample(8, seed=0))
state = scenario.step(state, state.references - state.velocities)
