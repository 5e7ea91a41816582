mode: handbook-answers
note: A model wrote the handbook and the questions for this example. The gold and the labels are model-labelled.
runner: external
k: 1 # decoding is greedy
output_format: text
graders:
  - kind: llmJudge
    name: grounded
    model: google/flan-t5-base
    endpoint: judge
    rubric: Is everything in the proposed answer supported by the passage?
    threshold: 0.5
  - kind: llmJudge
    name: correct
    model: google/flan-t5-base
    endpoint: judge
    rubric: The correct answer is "{{gold.answer}}". Does the proposed answer say the same?
    threshold: 0.5
tasks: ../questions.csv
labels: ../labels.jsonl
