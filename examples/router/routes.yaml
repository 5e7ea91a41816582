modes:
  message-language:
    model: vendor/small # put your endpoint's models here
    alternates: [vendor/other]
    purpose: Name the language of a customer's message, so that it reaches someone who reads it.
    use_when: A message of a sentence or more arrives.
    do_not_use_when: The answer decides anything but the queue.
    verified_date: 2027-01-04
    constraints: {max_stakes: low}
    serve_grace_days: 7
