# @package _global_
# The best recipe from scratch.
defaults:
  - _best
  - override /scenario: static
  - override /model: adaptive
  - override /method: closed_loop
