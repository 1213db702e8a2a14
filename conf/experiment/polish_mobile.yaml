# @package _global_
# Builds pretrained:mobile, with init_from= a run of best_mobile.
defaults:
  - _polish
  - override /scenario: mobile
  - override /model: adaptive
  - override /method: closed_loop

method:
  epochs: 5  # message loss costs the most when the graph changes
  learning_rate: 0.0055
