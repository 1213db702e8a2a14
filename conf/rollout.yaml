# The config groups of evaluate, simulate and export.
defaults:
  - _hydra
  - _self_
  - scenario: static
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
