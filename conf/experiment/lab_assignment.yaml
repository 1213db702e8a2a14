# @package _global_
# The lab's GNN with the recipe of the assigner. Its weights serve only 2-D, so no variation is in 3-D.
defaults:
  - _assignment
  - override /scenario: assignment
  - override /model: gnn
  - override /method: closed_loop
method:
  variations:
    - &default {steps: 96, guard: false}
    - {<<: *default, steps: 64}
    - {<<: *default, link_loss: [0.2, 0.4], latency: 0.3}
    - {<<: *default, steps: 160}
    - {<<: *default, cluster_size: [3, 10], steps: 128}
    - {<<: *default, degree: [4, 8], steps: 64}
    - {<<: *default, link_loss: [0, 0.3], latency: [0, 0.3], dropouts: [0, [0, 0.1]]}
