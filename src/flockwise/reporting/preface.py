"""The report's introduction, its glossary, and its deviations from the lab assignment."""

from flockwise.reporting.lab import Lab
from flockwise.reporting.page import Preface


def build_preface(lab: Lab) -> Preface:
    """Return the preface, with the scenario settings and the episode count of `lab` filled in."""
    return Preface(_build_introduction(lab), _build_glossary(lab), _describe_deviations(lab))


def _build_introduction(lab: Lab) -> str:
    scenario = lab.static.scenario
    return (
        "Answers to the lab of Ribeiro, Gao and Parada-Mayorga (University of Pennsylvania, 2020), whose "
        f"equation numbers are in brackets. Each cost is a mean over {lab.episode_count} simulations of "
        f"{scenario.agents} agents for {scenario.steps} steps of {scenario.sample_time:g} s "
        f"(seed {lab.seed}). All controllers face the same simulations, none of which was used for training "
        "or for choosing a checkpoint. Comparisons in the text use paired differences, which are far less "
        "noisy than the costs themselves."
    )


def _build_glossary(lab: Lab) -> dict[str, str]:
    collision = lab.collision.scenario
    return {
        "cost": (
            "Equation (16): half the mean, over agents and steps, of ‖v − r̄‖² + λ‖Tₛu‖², where v is an "
            "agent's velocity, u its acceleration and r̄ the mean of all observed references."
        ),
        "target velocity": "In the plots, that mean reference r̄.",
        "static, mobile, collision": "The systems of sections 2 and 3, of section 4, and of section 5.",
        "separation": (
            f"The smallest distance between two agents from t = {collision.grace_time:g} s on, since the "
            "initial positions are random. Tables give its median over the simulations."
        ),
        "safe": f"The fraction of simulations whose separation is at least {collision.safe_distance:g} m.",
    }


def _describe_deviations(lab: Lab) -> dict[str, str]:
    return {
        "Training by DAgger": (
            "The lab imitates the centralized controller on that controller's own trajectories (11). There "
            "an agent's velocity is already the answer, so the GNN learns to ignore the reference. DAgger "
            "(Ross et al., 2011) adds in each epoch trajectories that the GNN generates, labelled with "
            "the centralized controller's actions."
        ),
        "Acceleration limit": (
            "The lab lists a maximum, but its equations do not apply it. Here any larger action is scaled "
            f"down to {lab.static.scenario.max_acceleration:g} m/s², and costs and labels use that action."
        ),
        "Density (20)": "It is agents per m², as the lab's table has it; the equation is inverted.",
        "Filter order (21)": "K counts the taps, 0 to K − 1, so that a layer with K = 1 sends no message.",
        "Shift operator": (
            "The adjacency matrix is normalized by the degrees at each link's ends, which agents know. Its "
            "largest eigenvalue, the other usual choice, is global information."
        ),
        "Sign in the potential (28)": (
            "We use d₀²/d² + log(d²/d₀²) at distance d. With the printed minus the potential only repels, "
            "and lacks the minimum at d₀ that the lab's text describes."
        ),
        "Cost (29)": (
            "Its potential term is almost all a constant from pairs beyond γ, and hardly shows a collision. "
            "So question 5.2 gives the cost (16), that term less its constant, and the separation apart."
        ),
        "Controller (30)": (
            "We imitate it as the lab asks, but do not call it optimal: it does not minimize (29). What it "
            "gains is separation."
        ),
    }
