name: load_patients
alias: Patients from the EMR
description: Each export adds new patients and corrects known ones.
tags: [emr, phi]
source:
  system: emr
  path: patients/{exported:%Y-%m-%d}*.csv
  schema:
    Id: {type: string, required: true}
    FIRST: string
    LAST: string
    BIRTHDATE: date
    ZIP: {type: string, pattern: '\d{5}'}
    PHONE: {type: string, optional: true}
steps:
  - filter: LAST IS DISTINCT FROM 'Test'
  - python: steps.py:tidy_phones
    scope: chunk
outputs:
  - target: patient
    mode: upsert
    map: {id: Id, name: "concat_ws(' ', FIRST, LAST)", born: BIRTHDATE, zip: ZIP, phone: PHONE}
watch: true
runtime:
  errors: {mode: forgiving, threshold: 10}
