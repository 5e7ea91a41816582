# A hundred years, so that this example never expires. Keep the defaults (120 and 90) in a real project.
staleness_warn_days: 36500
defaults: {max_age_days: 36500}

modes:
  order-support:
    model: example/careful-agent
    purpose: Answer questions about an order, and start returns.
    use_when: A signed-in customer writes about one order.
    do_not_use_when: Money has to move. The agent hands refunds to a person.
    verified_date: 2027-01-04
    prefer: cost
    challengers: [example/eager-agent]
