version: 1
rules:
  - id: refunds
    allow: refund
  - id: refunds.large
    ask: refund
    when: args.cents > 10000
    approvers: ["finance:*"]
    links: true
    expires: 4h
tools:
  - {tools: refund, show: [charge, cents]}
people:
  - {name: "finance:fay", address: fay@shop.test}
