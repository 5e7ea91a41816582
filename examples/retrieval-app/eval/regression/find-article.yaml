mode: find-article
note: The articles and questions were written for this example, and are model-labelled.
runner: external
k: 1 # the app is deterministic, so a repeat would show nothing new
graders:
  - {kind: fieldAgreement, fields: [article]}
  - {kind: toolCalled, tools: [search]}
tasks: questions.csv
