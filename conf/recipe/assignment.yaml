# @package _global_
# Builds pretrained:assignment.
defaults:
  - /experiment/_assignment
model:
  name: assigner
method:
  name: closed_loop
