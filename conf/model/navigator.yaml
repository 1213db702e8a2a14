# For navigation: a graph network, combined with a wall-following rule that escapes local minima.
name: navigator
