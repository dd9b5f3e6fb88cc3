# Defaults of single keys are in orchestrator/plan/schema.py and in each workload's settings.py.
defaults:
  - _self_
  - workload: scaffold
  - target: any
  - cluster: local
  - tracking: default
  - env: none
  - experiment: null
