# Imitate the expert on the policy's trajectories too.
name: dagger
