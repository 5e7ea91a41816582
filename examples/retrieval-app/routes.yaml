# The ages are set so that the example never expires. Keep the defaults in a real project.
staleness_warn_days: 36500
modes:
  find-article:
    model: keywords/full-text
    challengers: [keywords/titles]
    purpose: Suggest the help article that answers a customer's question.
    use_when: The customer sees the suggestion beside the contact form, and can ignore it.
    do_not_use_when: The suggestion would close a ticket, or the question is not in English.
    verified_date: 2027-01-04
    minimum_quality: 0.7
    max_age_days: 36500
    watch: [app.py, articles.json]
