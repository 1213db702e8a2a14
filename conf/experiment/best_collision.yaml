# @package _global_
# Builds pretrained:collision.
defaults:
  - _best
  - override /scenario: collision
  - override /model: gated
  - override /method: closed_loop
