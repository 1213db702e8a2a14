# @package _global_
# The second stage of a pretrained tracking policy, from a run of best_mobile, with more message loss.
method:
  epochs: 4
  episode_updates: 50
  batch_episodes: 16
  learning_rate: 0.006
  window: 100
  relative: true
  # Message loss in the lab takes the most batches to learn. Those of the other settings preserve the first stage.
  variations:
    - &lossy {link_loss: 0.3}
    - *lossy
    - &any_fault
      agents: [2, 3000]
      graph: [nearest, nearest, nearest, radius]
      degree: [1, 12]
      radius: [8, 30]
      initial_reference: [0.3, 30]
      reference_bias: [0.4, 8]
      velocity_bias: [0.1, 2]
      sample_time: [0.01, 0.2]
      max_acceleration: [3, [3, 300]]
      launch: [flying, flying, flying, rest]
      link_loss: [0, [0, 0.5]]
      latency: [0, [0, 0.3]]
      stagger: [0, [0, 1], 0, [0, 5]]
      reboots: [0, [0, 0.2]]
      dropouts: [0, [0, 0.2]]
    - *lossy
    - *lossy
    - &small_swarm {agents: [8, 40], degree: [2, 5], initial_reference: [0.3, 30]}
    - *lossy
    - *lossy
    - {<<: *any_fault, agents: [2, 600], degree: [1, 8], launch: rest, initial_reference: [0, 30], max_acceleration: [10, 300]}
    - *lossy
    - *lossy
    - {<<: *any_fault, agents: [2, 1200], steps: [200, 200, 600]}
    - *lossy
    - *lossy
    - *small_swarm
    - {link_loss: [0.3, 0.3, 1]}
    - *lossy
    - {<<: *any_fault, agents: [2, 100], degree: [1, 4], launch: flying, stagger: [0, 5], steps: 200}
    - *lossy
    - *lossy
    - {agents: [2, 60], degree: [2, 8], sample_time: [0.01, 0.2], max_acceleration: [3, 300]}
    - *lossy
    - *lossy
    - *small_swarm
    - *lossy
trainer:
  validation_episodes: 50
  plot_every: 4
