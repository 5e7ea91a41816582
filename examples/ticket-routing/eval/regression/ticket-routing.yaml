mode: ticket-routing
note: The tickets were written for this example, and are model-labelled.
prompt_file: ../../app.py#PROMPT
messages:
  - {role: user, content: "Ticket: You took too much money this month."}
  - {role: assistant, content: billing}
  - {role: user, content: "Ticket: The editor shows an error and closes."}
  - {role: assistant, content: bug}
  - {role: user, content: "Ticket: Has my order left the depot?"}
  - {role: assistant, content: shipping}
  - {role: user, content: "Ticket: I want to edit my user details."}
  - {role: assistant, content: account}
input_template: "Ticket: {{ticket}}"
params: {temperature: 0.2, max_tokens: 16}
output_format: text
graders:
  - {kind: enumMatch, field: queue, allowed: [billing, shipping, account, bug]}
tasks: ../tickets.csv
