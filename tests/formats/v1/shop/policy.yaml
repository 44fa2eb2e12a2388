version: 1
rules:
  - {id: all, allow: [refund, charge, login, post, search]}
  - {id: risky, ask: wipe, expires: 3650d}
limits:
  - {id: budget, tools: charge, sum: args.amount, max: 100}
