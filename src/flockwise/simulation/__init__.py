"""The rollout loop, and the evaluations and recordings that run it."""
