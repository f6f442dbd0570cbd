name: post_orders
alias: Orders from partners
source:
  http: true
  schema:
    id: {type: string, required: true}
    status: {type: string, values: [placed, paid, shipped]}
    total: "decimal(12,2)"
outputs:
  - target: orders
runtime:
  errors: {mode: forgiving, to: [origin]}
