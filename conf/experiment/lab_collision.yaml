# @package _global_
# The lab's question 5.2. It tracks well but is not safe: a sum of offsets loses each neighbour's distance.
defaults:
  - override /scenario: collision
  - override /model: gnn
  - override /method: dagger
