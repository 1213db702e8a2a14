# @package _global_
# Builds pretrained:flocking.
defaults:
  - override /scenario: flocking
  - override /model: gated
  - override /method: closed_loop

method:
  epochs: 12
  episode_updates: 80
  batch_episodes: 12
  learning_rate: 0.015
  relative: true
  separation_weight: 10000.0  # this cost is a sum over time, and hundreds of times the lab's
  separation_margin: 4.0
  # The velocities converge within a second, so training episodes are truncated there.
  variations:
    - {steps: 80, agents: [50, 150]}
    - {steps: 80, agents: [100, 600]}
    - {steps: 80, link_loss: [1, [0, 1]]}
    - {steps: 100, agents: [50, 600], link_loss: [0, [0, 0.5]], latency: [0, [0, 0.05]]}
trainer:
  plot_every: 4
