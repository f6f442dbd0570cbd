name: load_visits
source:
  system: logs
  path: "*.ltsv"
  schema: {time: timestamp, path: string, status: int}
outputs:
  - target: visit
