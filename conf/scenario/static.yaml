# The lab's tracking task, on a fixed graph.
name: static
