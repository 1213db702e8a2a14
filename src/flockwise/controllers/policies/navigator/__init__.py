"""A graph network that avoids agents and obstacles, and the fixed rules whose velocity it corrects.

- An agent has a *heading*, which `guidance.py` selects. With routes it follows its route, and negotiates the
  right of way (`right_of_way.py`). Without them it heads for its goal, and follows a wall at which it has
  stalled (`detour.py`).
- The network's input vectors are in the heading's frame, with lengths in safe distances and speeds in
  units of `max_speed`. 2-D is treated as 3-D with zero vertical components. So one set of weights works
  in 2-D, in 3-D and for other robots.

Throughout, agents or links are on the last axis.
"""
