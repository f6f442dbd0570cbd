name: sum_revenue
alias: Revenue by month
tags: [billing]
source: {table: charge, read: full}
steps:
  - sql: SELECT year, month, sum(amount) AS total FROM input GROUP BY ALL
outputs:
  - {target: monthly_revenue, mode: overwrite}
watch: true
