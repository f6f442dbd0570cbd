name: load_charges
alias: Charges
description: Billing sends each month whole, and sends it again when anything in it changes.
tags: [billing]
source:
  system: emr
  path: charges/*.csv
  read: incremental
  # The file that was written last replaces its month.
  delivery: file
  schema:
    encounter_id: {type: string, aliases: [Encounter]}
    day: {type: date, format: "%d/%m/%Y"}
    amount: {type: "decimal(12,2)", decimal_mark: ","}
steps:
  - map: {year: year(day), month: month(day)}
outputs:
  - target: charge
    mode: overwrite_partitions
    partition_columns: [year, month]
schedule: {every: day, at: "02:00", timezone: Europe/Lisbon}
retry: {attempts: 3}
