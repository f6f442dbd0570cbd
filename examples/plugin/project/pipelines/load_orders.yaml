name: load_orders
source:
  type: sqlite
  database: shop.db
  table: orders
  cursor: id
  schema: {id: int, customer: string, total: "decimal(10,2)"}
outputs:
  - target: order
watch: true
