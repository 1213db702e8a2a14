# @package _global_
# The lab's GNN is not safe; experiment=lab_collision trains it.
model:
  name: adaptive
method:
  name: closed_loop
