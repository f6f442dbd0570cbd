# Systems are where data lies; targets are the tables that pipelines write.
environment: development

systems:
  emr: {type: files, url: inbox}

targets:
  patient:
    kind: entity
    key: [id]
    columns: {id: string, name: string, born: date, zip: string}
