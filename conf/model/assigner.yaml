# For assignment: a recurrent graph network that attends over candidate goals.
name: assigner
