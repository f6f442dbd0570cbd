name: load_members
source:
  system: payers
  path: "{partner}/elig_{as_of:%Y%m%d}.csv.pgp"
  complete: {marker: "{file}.done", trailer: '^TRAILER,(?P<count>\d+)$'}
  schema:
    member_id: {type: string, sensitive: true}
    plan: string
outputs:
  - {target: member, mode: snapshot, scope: [partner], effective: as_of}
watch: true
expect: {cron: "0 8 * * 1-5", timezone: America/New_York, date: as_of, for_each: {partner: [acme, beta]}}
runtime:
  after: {action: archive, archive_url: archive}
