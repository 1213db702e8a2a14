# @package _global_
# The published recipe for the flocking benchmark: 3 taps, 64 features, cloning.
defaults:
  - override /scenario: flocking
  - override /model: gnn
  - override /method: cloning

model:
  taps: [3, 1]
method:
  episodes: 400
  learning_rate: 0.0005
  cosine_decay: false
  epochs: 6
  row_updates: 100
  batch_rows: 200000  # the agent-steps of twenty episodes
