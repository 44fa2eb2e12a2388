version: 1

rules:
  - id: refunds.small
    allow: [payments.refund, payments.credit]
    principals: ["support:*"]
    when: args.amount > 0 && args.amount <= 100
  - id: refunds.too-large
    deny: payments.refund
    when: args.amount > 100
    message: Refunds above 100 go to the finance team.

credentials:
  - id: bank
    tools: payments.*
    identity: svc-refunds@demo
    scope: [refunds:write]
    secret: {provider: bank}
