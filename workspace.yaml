# The example project, for `dg dev -w workspace.yaml`.
load_from:
  - python_file:
      relative_path: examples/emr/definitions.py
      location_name: flow_defs
