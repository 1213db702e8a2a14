# The flocking benchmark: converge to a common velocity, from relative observations.
name: flocking
