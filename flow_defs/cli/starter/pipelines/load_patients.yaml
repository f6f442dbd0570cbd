name: load_patients
alias: Patients from the EMR
description: Each export adds new patients and corrects known ones.
tags: [emr]
source:
  system: emr
  path: patients/*.csv
  schema:
    Id: {type: string, required: true}
    FIRST: string
    LAST: string
    BIRTHDATE: date
    ZIP: string
outputs:
  - target: patient
    mode: upsert
    map: {id: Id, name: "concat_ws(' ', FIRST, LAST)", born: BIRTHDATE, zip: ZIP}
# Under `flow dev`, a file that lands in inbox/patients is loaded by itself.
watch: true
