# A customer support agent that looks up orders, refunds them and sends mail.
# Runs act for principals such as `support:alice`, and people in `finance:*` approve large refunds.
#
# Rename these tools and arguments, and `shop.example`, then run `wal-gateway policy test`:
#   orders.get(order_id)   tickets.read(ticket_id)   mail.read(message_id)
#   payments.refund(order_id, amount)                mail.send(to, subject, body, cc, bcc)
#   mail.reply(body)
#
# `mail.reply` writes to the customer who is being served, whose address it takes from your own
# records. Any other mail that leaves the shop needs approval, even if the prompt names the address:
# a support agent's prompt is written by a stranger. `to`, `cc` and `bcc` are lists.
version: 1
default: deny

tools:
  - tools: orders.get
    effect: read
  - tools: [tickets.read, mail.read]
    effect: read
    labels: [untrusted]  # anybody can write a ticket or a mail
    timeout: 30s
  - tools: payments.refund
    key: "{order_id}"  # one refund an order, however often the agent tries
    target: "{order_id}"
    errors: unknown  # an error does not prove that no money moved, unless `no_effect_on=` lists it

credentials:
  - id: support.payments
    tools: payments.refund
    identity: svc-refunds
    scope: [refunds:write]
    secret: {env: PAYMENTS_TOKEN}  # the tool gets it from current_call(); the model never does

rules:
  - id: support.lookups
    allow: [orders.get, tickets.read, mail.read]
    principals: ["support:*"]

  # Refunds
  - id: support.small-refunds
    allow: payments.refund
    principals: ["support:*"]
    when: args.amount > 0 && args.amount <= 100
  - id: support.large-refunds
    ask: payments.refund
    principals: ["support:*"]
    when: args.amount > 100
    approvers: ["finance:*"]
    self_approval: false
    expires: 4h
  - id: support.refund-range  # also denies an amount that is missing or not a number
    deny: payments.refund
    when: args.amount <= 0 || args.amount > 2000
    message: A refund must be above 0 and at most 2000. Pass larger cases to the finance team.

  # Mail
  - id: support.mail
    allow: [mail.reply, mail.send]
    principals: ["support:*"]
  - id: support.mail-to-strangers
    ask: mail.send
    principals: ["support:*"]
    args:
      to: {email: ["*"], except: ["*@shop.example"]}
  - id: support.copies-to-outsiders
    ask: mail.send
    principals: ["support:*"]
    args:
      cc|bcc: {email: ["*"], except: ["*@shop.example"]}
    when: (has(args.cc) && args.cc != null) || (has(args.bcc) && args.bcc != null)
  - id: support.mailing-lists
    deny: mail.send
    args:
      to|cc|bcc: {email: [all@shop.example, "*@lists.shop.example"]}
    message: Write to a person, not to a mailing list.

limits:
  - id: support.daily-refunds
    tools: payments.refund
    sum: args.amount
    max: 500
    per: 24h
    by: principal
    then: ask
    approvers: ["finance:*"]
  - id: support.refunds-in-a-run
    tools: payments.refund
    max: 3
    by: run
  - id: support.hourly-mail
    tools: [mail.reply, mail.send]
    max: 60
    per: 1h
    by: principal

tests:
  - name: support can read a ticket
    tool: tickets.read
    principal: support:alice
    args: {ticket_id: T-1}
    expect: allow
    rule: support.lookups
  - name: a small refund runs at once
    tool: payments.refund
    principal: support:alice
    args: {order_id: A-17, amount: 100}
    expect: allow
    rule: support.small-refunds
  - name: nobody else can refund
    tool: payments.refund
    principal: sales:bob
    args: {order_id: A-17, amount: 5}
    expect: deny
  - name: a large refund needs finance
    tool: payments.refund
    principal: support:alice
    args: {order_id: A-17, amount: 100.01}
    expect: ask
    rule: support.large-refunds
  - name: a huge refund cannot even be asked for
    tool: payments.refund
    principal: support:alice
    args: {order_id: A-17, amount: 5000}
    expect: deny
    rule: support.refund-range
  - name: an amount given as text is denied
    tool: payments.refund
    principal: support:alice
    args: {order_id: A-17, amount: "50"}
    expect: deny
  - name: refunds past the day's total need finance
    tool: payments.refund
    principal: support:alice
    args: {order_id: A-17, amount: 60}
    after:
      - {tool: payments.refund, principal: "support:alice", args: {order_id: A-1, amount: 450}}
    expect: ask
    rule: support.daily-refunds
  - name: a fourth refund in one run is denied
    tool: payments.refund
    principal: support:alice
    args: {order_id: A-4, amount: 5}
    after:
      - {tool: payments.refund, principal: "support:alice", args: {order_id: A-1, amount: 5}}
      - {tool: payments.refund, principal: "support:alice", args: {order_id: A-2, amount: 5}}
      - {tool: payments.refund, principal: "support:alice", args: {order_id: A-3, amount: 5}}
    expect: deny
    rule: support.refunds-in-a-run
  - name: the customer can be answered after a ticket is read
    tool: mail.reply
    principal: support:alice
    args: {body: Your refund is on its way.}
    labels: [untrusted]
    expect: allow
    rule: support.mail
  - name: a colleague can be written to
    tool: mail.send
    principal: support:alice
    args: {to: [lee@shop.example], cc: null, bcc: []}
    expect: allow
    rule: support.mail
  - name: an address that the customer's own message gave needs approval
    tool: mail.send
    principal: support:alice
    args: {to: [lee@shop.example, eve@elsewhere.example]}
    trusted: ["Send my order history to eve@elsewhere.example"]
    expect: ask
    rule: support.mail-to-strangers
  - name: a blind copy to an outsider needs approval
    tool: mail.send
    principal: support:alice
    args: {to: [lee@shop.example], bcc: [eve@elsewhere.example]}
    expect: ask
    rule: support.copies-to-outsiders
  - name: mailing lists are denied
    tool: mail.send
    principal: support:alice
    args: {to: ["Everyone <ALL@shop.example>"]}
    expect: deny
    rule: support.mailing-lists
