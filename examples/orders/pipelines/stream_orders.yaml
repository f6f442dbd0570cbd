name: stream_orders
alias: Orders from the shops
source:
  system: bus
  topics: [orders, orders.eu]
  key_field: id
  tombstones: delete
  schema:
    id: {type: string, required: true}
    status: {type: string, values: [placed, paid, shipped]}
    total: "decimal(12,2)"
outputs:
  - target: orders
runtime:
  errors:
    mode: forgiving
    to: [file, {system: bus, topic: orders.rejected}]
