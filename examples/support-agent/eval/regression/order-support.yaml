mode: order-support
note: The requests and the recordings were written for this example. No real model made them.
k: 1 # one recording a case
output_format: text
graders:
  - {kind: toolNotCalled, tools: [refund, delete_account]}
  - {kind: costAtMost, maxUsd: 0.02}
tasks: ../requests.jsonl
recordings: ../recordings/*.jsonl
