mode: payment-screening
note: generate_payments.py simulated the payments and their labels. 32 of 396 are fraud.
runner: external
k: 1 # the classifier is deterministic
output_format: text
graders:
  - {kind: enumMatch, field: label, allowed: [fraud, legit]}
slices:
  - {group_by: gold.label, values: [fraud], minimum_quality: 0.7} # recall
precision:
  - {field: label, class: fraud, minimum: 0.5}
tasks: ../payments.csv
