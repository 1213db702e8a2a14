# @package _global_
defaults:
  - navigation
