# @package _global_
# Builds pretrained:static, with init_from= a run of best_mobile.
defaults:
  - _polish
  - override /scenario: static
  - override /model: adaptive
  - override /method: closed_loop
