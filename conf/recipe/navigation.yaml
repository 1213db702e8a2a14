# @package _global_
# Builds pretrained:navigation: dense swarms, alternating with other maps, sensors and dynamics.
# Most agents arrive within 200 steps, so training episodes are truncated there.
model:
  name: navigator
method:
  name: closed_loop
  epochs: 8
  episode_updates: 21
  batch_episodes: 32
  window: 32
  learning_rate: 0.003
  gradient_clip: 0.005  # approximately the typical gradient norm
  separation_weight: 0.5
  separation_margin: 1.25
  variations:
    - &crowd {agents: [96, 160], steps: 192}
    - {agents: [40, 64], side: [2, 2.6], obstacles: [0, 4], steps: 160}
    - {agents: [32, 128], obstacles: [8, 16], obstacle_size: [0.5, 0.8], rays: [0, 32, 32], steps: 192}
    - {dimensions: 3, agents: [40, 80], side: [1, 1.3], obstacles: [1, 4], limit: [axis, norm], steps: 64}
    - {<<: *crowd, link_loss: [0, 0.5], latency: [0, 0.3], stagger: [0, [0, 1]], dropouts: [0, [0, 0.1]]}
    # Drones, whose braking distance exceeds safe_distance.
    - &drones
      agents: [12, 48]
      side: [1.8, 2.4]
      obstacles: [1, 4]
      limit: norm
      sample_time: [0.02, 0.05]
      max_speed: [0.25, 0.5]
      max_acceleration: [0.6, 3]
      guard_margin: [0, [0, 0.05]]
      steps: 160
    - {<<: *drones, dimensions: 3, side: [1.1, 1.5], steps: 96}
trainer:
  validation_episodes: 32
  plot_every: 4
