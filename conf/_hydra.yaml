# Hydra's settings for sweeps: no config dumps, and no directory per job.
hydra:
  output_subdir: null
  sweep:
    dir: outputs/.sweeps
    subdir: ""
