# A hundred years, so that this example never expires. Keep the defaults (120 and 90) in a real project.
staleness_warn_days: 36500
defaults: {max_age_days: 36500}

modes:
  handbook-answers:
    model: google/flan-t5-base
    challengers: [HuggingFaceTB/SmolLM2-135M-Instruct]
    purpose: Answer a rider's question from the handbook of a bike rental service.
    use_when: The answer is shown beside the passage that it came from.
    do_not_use_when: The question is about the rider's own account, or is not in English.
    verified_date: 2027-01-08
    minimum_quality: 0.6
    watch: [app.py, handbook.json]
