# Self-healing consensus, blended by a small network that adapts to the swarm.
name: adaptive
