# Two partners send all their members every day. The data in inbox/ and later/ is invented.
systems:
  payers: {type: files, url: inbox}
targets:
  member: {kind: entity, key: [partner, member_id], columns: {partner: string, member_id: string, plan: string}}
  member_history: {kind: history, of: member}
