"""The lab report and the comparison of runs."""
