mode: message-language
note: The messages were written for this example, and are model-labelled.
prompt_file: ../../app.py#PROMPT
output_format: text
graders:
  - {kind: enumMatch, field: language, allowed: [de, en, es, fr, it]}
tasks: ../messages.csv
