# @package _global_
# Batches alternate between the lab's settings, the full range, and the parts of it where consensus is hard to beat.
method:
  epochs: 9
  episode_updates: 84
  batch_episodes: 12
  learning_rate: 0.007
  window: 100
  relative: true
  variations:
    - {}
    - &any_swarm
      agents: [2, 150]
      graph: [nearest, nearest, nearest, radius]
      degree: [1, 12]
      radius: [8, 30]
      initial_reference: [0.3, 30]
      reference_bias: [0.4, 8]
      velocity_bias: [0.1, 2]
      sample_time: [0.01, 0.2]
      max_acceleration: [3, [3, 300]]
      launch: [flying, flying, flying, rest]
    - &any_fault
      <<: *any_swarm
      link_loss: [0, [0, 0.5]]
      latency: [0, [0, 0.3]]
      stagger: [0, [0, 1], 0, [0, 5]]
      reboots: [0, [0, 0.2]]
      dropouts: [0, [0, 0.2]]
      steps: [100, 200]
    - {link_loss: [0.3, 0.3, 0.3, 0.3, 0.3, 1]}
    - {agents: [8, 40], degree: [2, 4], initial_reference: [0.3, 30]}
    # From rest, the first velocities are useless, and an agent that reboots cannot tell.
    - {<<: *any_fault, agents: [2, 600], degree: [1, 8], launch: rest, initial_reference: [0, 30], max_acceleration: [10, 300]}
    - {link_loss: 0.3}
    - {<<: *any_fault, agents: [100, 3000], steps: 100}
    # Staggered starts cause an error in the first velocities that averaging cannot remove.
    - {<<: *any_fault, launch: flying, stagger: [0, 5], sample_time: [0.03, 0.2], reference_bias: [0.3, 3], steps: 200}
    - {agents: [20, 100], degree: [3, 8]}
    # In a sparse swarm, the late starters also connect agents that are later apart.
    - {<<: *any_fault, agents: [2, 40], degree: [1, 3], launch: flying, stagger: [1, 5], sample_time: [0.01, 0.06], steps: 400}
    - {agents: [6, 30], degree: [2, 5], steps: [100, 100, 300]}
    - {link_loss: [0, 0.3, 0.3]}
    # The later windows of long flights start from states that short episodes never reach.
    - {<<: *any_fault, agents: [[2, 60], [60, 1200]], steps: [300, 300, 900]}
trainer:
  validation_episodes: 50
  plot_every: 4
