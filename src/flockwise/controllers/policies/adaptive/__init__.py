"""Self-healing consensus on two estimates of the mean reading, blended by their error variances.

The mean of the first *velocities* is accurate even in a small component, if the swarm started at the
reference velocity. The mean of the *readings* is exact on a connected graph. Agents average both over the
graph, and add the change of their own reading to both.

A small network tunes the averaging and calibrates the variances. Its inputs are norms and counts, and its
outputs are scalars, so one set of weights serves any dimension, and a correct consensus is a fixed point.

Throughout, agents or links are on the last axis.
"""
