# A recurrent state, updated by a delayed filter.
name: grnn
