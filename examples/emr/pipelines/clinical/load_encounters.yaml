name: load_encounters
alias: Encounters, and who treated whom
tags: [emr, phi]
source:
  system: emr
  path: encounters/*.jsonl
  schema:
    id: {type: string, required: true}
    patient_id: {type: string, path: patient.id}
    reason: string
    updated_at: timestamp
    providers: json
outputs:
  - target: encounter
  - target: provider
    mode: upsert
    explode: providers
    map: {id: item.id, specialty: item.specialty}
  - target: treated_by
    mode: snapshot
    scope: [encounter_id]
    explode: providers
    map: {encounter_id: id, provider_id: item.id}
watch: true
