# The lab's tracking task, on a graph that changes as agents move.
name: mobile
