# @package _global_
# Builds pretrained:collision, with init_from= a run of best_mobile.
defaults:
  - _polish
  - override /scenario: collision
  - override /model: adaptive
  - override /method: closed_loop

method:
  separation_weight: 300.0
  separation_margin: 2.0  # a large margin adds little cost, and generalises to other speeds and densities
