# @package _global_
# The best recipe from scratch, and the first stage of the pretrained tracking policies.
defaults:
  - _best
  - override /scenario: mobile
  - override /model: adaptive
  - override /method: closed_loop
