"""The operations that `timing_worker` times. They use only the public API, so release 0.2.0 runs them too.

Lightning is imported only by the operations that train, since it would add to the others' peak memory.
"""

from collections.abc import Callable
from typing import Any

import flockwise as fw
from benchmarks.timing import Job

IMITATION_EPISODES = 20
NAVIGATION_WINDOW = 32  # steps, as in the navigator's recipe
VARIATIONS = ({"agents": [50, 150], "link_loss": [0.0, 0.5], "initial_reference": [0.3, 30]},)


def create_scenario(job: Job) -> fw.Task:
    """Return the scenario of `job.controller`, at the size of `job`."""
    settings = {"agents": job.agent_count, "steps": job.step_count, "grace_time": 0}
    if job.controller == "gnn":
        return fw.Mobile(**settings)
    return fw.load_checkpoint(job.controller).scenario.replace(**settings)


def create_policy(job: Job) -> fw.Policy:
    """Return an untrained GNN, or the policy of the checkpoint `job.controller`."""
    scenario = create_scenario(job)
    return fw.Gnn().build(scenario) if job.controller == "gnn" else fw.load_policy(job.controller, scenario)


def prepare_evaluation(job: Job) -> Callable[[], object]:
    """Return a function that evaluates the policy of `job`."""
    policy = create_policy(job)
    return lambda: fw.evaluate(policy, job.episode_count, device=job.device, **_get_compile_option(job))


def prepare_gradient(job: Job) -> Callable[[], None]:
    """Return a function that samples a batch, and backpropagates its cost through the simulator."""
    policy = create_policy(job)

    def compute_gradient() -> None:
        episodes = policy.scenario.sample(job.episode_count)
        sum(step.cost().mean() for step in fw.rollout(policy, episodes)).backward()

    return compute_gradient


def prepare_training(job: Job) -> Callable[[], float]:
    """Return a function that trains in closed loop for `job.batch_count` batches, and returns the seconds."""
    from benchmarks.training import EpochTimer, create_trainer

    scenario = create_scenario(job)
    window = NAVIGATION_WINDOW if isinstance(scenario, fw.Navigation) else job.step_count
    method = fw.ClosedLoop(
        batch_episodes=job.episode_count, episode_updates=job.batch_count, window=window, learning_rate=1e-4
    )
    if job.has_variations:
        method = method.replace(variations=VARIATIONS)
    model = fw.Gnn() if job.controller == "gnn" else fw.load_checkpoint(job.controller)
    module = fw.PolicyModule(scenario, model, method, **_get_compile_option(job))

    def train_epoch() -> float:
        timer = EpochTimer()
        create_trainer(job.device, 1, [timer]).fit(module, fw.SwarmDataModule(scenario, method))
        return timer.end_times[0] - timer.start_times[0]

    return train_epoch


def prepare_imitation(job: Job) -> Callable[[], object]:
    """Return a function that trains the lab's GNN by behaviour cloning on `job.agent_steps` rows."""
    from benchmarks.training import train_gnn

    update_count = round(job.agent_steps / fw.Cloning().batch_rows)
    method = fw.Cloning(epochs=1, episodes=IMITATION_EPISODES, row_updates=update_count)
    return lambda: train_gnn(create_scenario(job), method, job.device)


def _get_compile_option(job: Job) -> dict[str, Any]:
    return {} if job.compile is None else {"compile": job.compile}


PREPARE_FUNCTIONS = {
    "evaluation": prepare_evaluation,
    "gradient": prepare_gradient,
    "training": prepare_training,
    "imitation": prepare_imitation,
}
