# The config groups of train. A file in a group names a class, and may set any of its fields; `--help` lists them.
defaults:
  - _hydra
  - scenario: static
  - model: gnn
  - method: dagger
  - optional recipe: ${scenario}  # the scenario's default model and method, unless an override selects either
  - experiment: null
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
