# Save as .gitlab-ci.yml. Any other CI needs the same three things: history, an install and `gate check`.
model-eval-gate:
  image: python:3.15
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
  script:
    - pip install "model-eval-gate @ git+https://github.com/org/model-eval-gate@v1"
    - gate check --base "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --format junit > gate.xml || true
    - gate check --base "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
  artifacts:
    when: always
    reports:
      junit: gate.xml
