systems:
  logs: {type: files, url: logs}

targets:
  order: {kind: entity, key: id, columns: {id: int, customer: string, total: "decimal(10,2)"}}
  visit: {kind: dataset, columns: {time: timestamp, path: string, status: int}}
