# @package _global_
# DAgger on the expert's matching, and then the closed loop.
method:
  epochs: 20
  imitation_epochs: 1
  episodes: 8
  episode_updates: 8
  batch_episodes: 4
  window: 12  # in longer windows, the gradient norm has large outliers
  learning_rate: 0.004
  relative: true
  gradient_clip: 0.5
  separation_weight: 0
  # Closed-loop batches are short and omit the guard, to save time.
  variations:
    - &default {steps: 96, guard: false}
    - {<<: *default, dimensions: 3, steps: 64}
    - {<<: *default, link_loss: [0.2, 0.4], latency: 0.3}
    - {<<: *default, steps: 160}
    - {<<: *default, cluster_size: [3, 10], steps: 128}
    - {<<: *default, dimensions: [2, 3], degree: [4, 8], steps: 64}
    - {<<: *default, dimensions: [2, 3], link_loss: [0, 0.3], latency: [0, 0.3], dropouts: [0, [0, 0.1]]}
trainer:
  validation_episodes: 8
  test_episodes: 20
  plot_every: 5
