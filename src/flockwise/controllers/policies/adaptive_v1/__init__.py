"""Version 1 of `adaptive`, which the checkpoints of release 0.2.0 need. Its results must not change.

It has the same two estimates as version 2, but the network outputs their blend directly, and the estimate of
the component's size never forgets. Throughout, agents or links are on the last axis.
"""
