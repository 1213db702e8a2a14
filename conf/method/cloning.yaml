# Imitate the expert on the expert's trajectories.
name: cloning
