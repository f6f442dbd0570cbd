name: load_members
source:
  system: payers
  path:
    - "{partner}/elig_{as_of:%Y%m%d}.csv"
    - "{partner}/elig_{as_of:%Y%m%d}_v{version:d}.csv"
  delivery: [partner, as_of]
  order: [as_of, version]
  schema: {member_id: string, plan: string}
outputs:
  - {target: member, mode: snapshot, scope: [partner], effective: as_of}
watch: true
