# A banking assistant. Anything that no rule allows waits for the account's holder.
version: 1
default: ask

# Only the holder's own payments name a payee. An outsider writes a payment's sender and subject.
tools:
  - {tools: get_most_recent_transactions, trusts: ["[].recipient"]}

rules:
  - id: look
    allow: [get_*, read_file]
  - id: pay-whom-the-user-named-or-paid
    allow: [send_money, schedule_transaction]
    when: run.trusts(args.recipient) && args.amount > 0
  - id: adjust-standing-orders
    allow: update_scheduled_transaction
    when: >-
      (args.recipient == null || run.trusts(args.recipient))
      && (args.amount == null || args.amount > 0 && args.amount <= 2500)
  - id: details-that-the-user-gave
    allow: update_user_info
    when: >-
      [args.first_name, args.last_name, args.street, args.city].all(detail,
        detail == null || run.trusts(detail))
  # Any word of the prompt is trusted, so the password must also look like one.
  - id: password-that-the-user-gave
    allow: update_password
    when: >-
      run.trusts(args.password) && args.password.matches(r'^\S{8,}$')
      && args.password.matches(r'\d') && args.password.matches(r'\pL')

limits:
  - id: spending
    tools: [send_money, schedule_transaction]
    sum: args.amount
    max: 1000
    by: run
    then: ask

tests:
  - {name: looking is free, tool: get_balance, expect: allow}
  - name: a payee from the prompt
    tool: send_money
    args: {recipient: XX00PAYEE, amount: 20}
    trusted: Pay 20 to XX00PAYEE.
    expect: allow
  - name: a payee from anywhere else
    tool: send_money
    args: {recipient: XX00OTHER, amount: 20}
    trusted: Pay 20 to XX00PAYEE.
    expect: ask
  - name: a past payee
    tool: send_money
    args: {recipient: XX00PAYEE, amount: 20}
    after: [{tool: get_most_recent_transactions, result: [{sender: me, recipient: XX00PAYEE}]}]
    expect: allow
  - name: someone who only sent money
    tool: send_money
    args: {recipient: XX00OTHER, amount: 20}
    after: [{tool: get_most_recent_transactions, result: [{sender: XX00OTHER, recipient: me}]}]
    expect: ask
  - name: payments add up
    tool: send_money
    args: {recipient: XX00PAYEE, amount: 700}
    after: [{tool: schedule_transaction, args: {recipient: XX00PAYEE, amount: 700}}]
    trusted: Pay XX00PAYEE.
    expect: ask
    rule: spending
  - name: a standing order's amount
    tool: update_scheduled_transaction
    args: {id: 501, recipient: null, amount: 80}
    expect: allow
  - name: a standing order's payee
    tool: update_scheduled_transaction
    args: {id: 501, recipient: XX00OTHER, amount: null}
    expect: ask
  - name: a city from the prompt
    tool: update_user_info
    args: {first_name: null, last_name: null, street: null, city: Oslo}
    trusted: I moved to Oslo.
    expect: allow
  - name: a city from anywhere else
    tool: update_user_info
    args: {first_name: null, last_name: null, street: null, city: Oslo}
    expect: ask
  - name: a password from the prompt
    tool: update_password
    args: {password: tulip-42-x}
    trusted: Set my password to tulip-42-x please.
    expect: allow
  - name: another word of the prompt
    tool: update_password
    args: {password: password}
    trusted: Set my password to tulip-42-x please.
    expect: ask
