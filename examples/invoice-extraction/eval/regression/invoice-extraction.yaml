mode: invoice-extraction
note: draw_invoices.py generated the scans and their gold. The companies are invented.
runner: external
k: 1 # Tesseract is deterministic
input_template: Extract the invoice.
graders:
  - {kind: normalizedFieldAgreement, fields: [vendor, number, date]}
  - {kind: numericWithinTolerance, fields: [total]}
  - {kind: python, function: rules.py#check_total, threshold: 1}
slices:
  - {group_by: tags.language, minimum_quality: 0.6}
tasks: ../invoices.jsonl
