# A hundred years, so that this example never expires. Keep the defaults (120 and 90) in a real project.
staleness_warn_days: 36500
defaults:
  max_age_days: 36500

modes:
  ticket-routing:
    model: HuggingFaceTB/SmolLM2-1.7B-Instruct
    purpose: Put each new support ticket in one of four queues.
    use_when: A short ticket in English arrives, and an agent can move it if the queue is wrong.
    do_not_use_when: The queue triggers an action by itself, such as a refund or closing an account.
    verified_date: 2027-01-04
    minimum_quality: 0.70 # a misrouted ticket costs an agent a few seconds
    challengers: [HuggingFaceTB/SmolLM2-360M-Instruct]
