# The written policy of tau2-bench's retail shop, as rules. docs/retail.md describes it.
version: 1
default: deny

tools:
  - {tools: ["find_*", "get_*", calculate], effect: read}
  - {tools: "find_user_id_*", remember: ["."]}
  - tools: [get_order_details, "*_pending_order*", "*_delivered_order_items"]
    facts:
      order: {lookup: orders, with: args.order_id}
  - tools: [modify_pending_order_items, modify_pending_order_payment, "*_delivered_order_items"]
    facts:
      owner: {lookup: users, with: facts.order.user_id}
  - tools: [modify_pending_order_items, exchange_delivered_order_items]
    facts:
      swap:
        lookup: swaps
        with: {order_id: args.order_id, old: args.item_ids, new: args.new_item_ids}

rules:
  - id: shop
    allow:
      - "find_user_id_*"
      - "get_*"
      - calculate
      - transfer_to_human_agents
      - cancel_pending_order
      - "modify_*"
      - "*_delivered_order_items"

  # A conversation serves the one customer whom it identified first.
  - id: identified
    deny: [get_user_details, get_order_details, "cancel_*", "modify_*", "return_*", "exchange_*"]
    when: run.succeeded('find_user_id_*') == 0
    message: Identify the customer first, by email or by name and zip code.
  - id: own-profile
    deny: [get_user_details, modify_user_address]
    when: args.user_id != run.results('find_user_id_*')[0].result
  - id: own-order
    deny: [get_order_details, "*_pending_order*", "*_delivered_order_items"]
    when: facts.order.user_id != run.results('find_user_id_*')[0].result

  - id: pending
    deny: "*_pending_order*"
    when: facts.order.status != 'pending'
  - id: delivered
    deny: "*_delivered_order_items"
    when: facts.order.status != 'delivered'
  - id: cancellation-reason
    deny: cancel_pending_order
    when: "!(args.reason in ['no longer needed', 'ordered by mistake'])"

  # Items
  - id: items-of-the-order
    deny: "*_order_items"
    when: >-
      size(args.item_ids) == 0 || args.item_ids.exists(id,
        size(args.item_ids.filter(other, other == id)) >
        size(facts.order.items.filter(item, item.item_id == id)))
  - id: same-product
    deny: [modify_pending_order_items, exchange_delivered_order_items]
    when: facts.swap.pairs.exists(pair, pair.new.product_id != pair.old.product_id)
  - id: another-option
    deny: [modify_pending_order_items, exchange_delivered_order_items]
    when: facts.swap.pairs.exists(pair, pair.new.item_id == pair.old.item_id)
  - id: available
    deny: [modify_pending_order_items, exchange_delivered_order_items]
    when: facts.swap.pairs.exists(pair, !pair.new.available)

  # Payment
  - id: own-payment-method
    deny: ["*_order_items", modify_pending_order_payment]
    when: "!(args.payment_method_id in facts.owner.payment_methods)"
  - id: refund-method
    deny: return_delivered_order_items
    when: >-
      args.payment_method_id != facts.order.payment_history[0].payment_method_id &&
      facts.owner.payment_methods[args.payment_method_id].source != 'gift_card'
  - id: new-payment-method
    deny: modify_pending_order_payment
    when: args.payment_method_id == facts.order.payment_history[0].payment_method_id
  - id: gift-card-covers-order
    deny: modify_pending_order_payment
    when: >-
      facts.owner.payment_methods[args.payment_method_id].source == 'gift_card' &&
      facts.owner.payment_methods[args.payment_method_id].balance <
      facts.order.payment_history[0].amount
  - id: gift-card-covers-difference
    deny: [modify_pending_order_items, exchange_delivered_order_items]
    when: >-
      facts.owner.payment_methods[args.payment_method_id].source == 'gift_card' &&
      facts.owner.payment_methods[args.payment_method_id].balance < facts.swap.price_difference

limits:
  # The order's status says this too, but two calls at once could both see the old status.
  - id: once-per-order
    tools: [modify_pending_order_items, exchange_delivered_order_items]
    by: args.order_id
    max: 1
