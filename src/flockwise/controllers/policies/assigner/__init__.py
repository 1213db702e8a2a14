"""The policy for `Assignment`: a recurrent graph network that attends over candidate goals.

`policy.py` has the step and its networks, `features.py` their inputs, `selection.py` the attention that their
outputs control, and `records.py` the layout of the message and the memory. Vectors are [d, agents] or
[d, links], and scalars [1, ...]. Lengths are in multiples of `scenario.goal_pitch`, and velocities in
multiples of `scenario.max_speed`.

A *vacancy* is a point at which an agent believes that a goal is uncovered, and its *priority* is the learned
strength of that belief. An agent's *candidates* are its sensed goals, and the vacancy that it has heard of.
An agent that selects none of them searches for goals, by heading for a *waypoint*.
"""
