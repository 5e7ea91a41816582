# A hundred years, so that this example never expires. Keep the defaults (120 and 90) in a real project.
staleness_warn_days: 36500
defaults: {max_age_days: 36500}

modes:
  payment-screening:
    model: naive-bayes/balanced
    challengers: [naive-bayes/high-recall, naive-bayes/high-precision]
    purpose: Select the card payments that an analyst reviews for fraud.
    use_when: A flagged payment is held for review.
    do_not_use_when: The label would decline a payment or close an account by itself.
    verified_date: 2027-01-08
    minimum_quality: 0.8
    watch: [app.py, training.csv]
