# A small clinic's EMR export. The data in inbox/ is invented.
environment: development

systems:
  emr: {type: files, url: inbox}

targets:
  patient:
    kind: entity
    key: [id]
    columns: {id: string, name: string, born: date, zip: string, phone: string}
  encounter:
    kind: entity
    key: [id]
    order_by: updated_at
    references: {patient_id: patient}
    columns: {id: string, patient_id: string, reason: string, updated_at: timestamp}
  provider:
    kind: entity
    key: [id]
    columns: {id: string, specialty: string}
  treated_by:
    kind: relation
    key: [encounter_id, provider_id]
    references: {encounter_id: encounter, provider_id: provider}
    columns: {encounter_id: string, provider_id: string}
  charge:
    kind: dataset
    columns: {year: int, month: int, encounter_id: string, amount: "decimal(12,2)"}
  monthly_revenue:
    kind: dataset
    columns: {year: int, month: int, total: "decimal(14,2)"}
