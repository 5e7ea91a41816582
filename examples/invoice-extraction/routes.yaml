# A hundred years, so that this example never expires. Keep the defaults (120 and 90) in a real project.
staleness_warn_days: 36500
defaults: {max_age_days: 36500}

modes:
  invoice-extraction:
    model: tesseract/latin-script
    challengers: [tesseract/three-languages]
    purpose: Fill in the booking form from a scanned invoice.
    use_when: The invoice is in English, German or French, and an accountant confirms the form.
    do_not_use_when: The result would trigger a payment, or the invoice is handwritten.
    verified_date: 2027-01-08
    minimum_quality: 0.7
    watch: [app.py]
