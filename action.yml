name: Model eval gate
description: A required check for LLM features. Passes only when committed trials show that each approved model meets the policy.
branding:
  icon: check-circle
  color: green

inputs:
  github-token:
    description: The token used to fetch the base commit and write the comment.
    default: ${{ github.token }}
  api-key:
    description: The API key for running trials. Without `base-url` it must be a key of OpenRouter, OpenAI, Anthropic or Gemini.
  base-url:
    description: The endpoint, such as https://llm.example.com/v1.
  api-format:
    description: openai-chat, openai-responses, anthropic or gemini. By default the key's own, or openai-chat with `base-url`.
  working-directory:
    description: The project's directory. The other paths are relative to it.
    default: .
  policy:
    description: The policy file. By default routes.json, routes.yaml or routes.yml.
  specs:
    description: The spec directory. By default eval/regression.
  trials:
    description: A directory, a SQLite file or a postgresql:// URL. By default eval/trials.
  history:
    description: >-
      Results of Ori, promptfoo, Inspect and other tools to import, as files or globs, one per line.
      By default .ori/eval/history.jsonl, if it exists.
  mode:
    description: The mode that the imported results belong to. Every mode is checked regardless.
  model:
    description: The model of imported results that name none.
  live:
    description: Whether to run the missing trials. `auto` does so when a key or base URL is given.
    default: auto
  fresh:
    description: Run k new trials for every case, regardless of the stored trials.
    default: "false"
  early-stop:
    description: Stop measuring a model that is far under the floor, or can no longer become eligible.
    default: "true"
  audit:
    description: Run one new trial on this many random cases of each approved model, and block if they contradict the stored trials.
    default: "0"
  max-usd:
    description: Stop running trials at this cost, in US dollars.
  max-calls:
    description: Stop running trials after this many calls.
  scope:
    description: "`changed` lets only the modes that the change touches block."
    default: all
  expiring-within:
    description: Block on evidence that expires within this many days, and renew it when live.
  require-committed:
    description: Evidence produced in the job can block, but approves only once it is committed.
    default: "true"
  comment:
    description: Keep one comment on the pull request up to date.
    default: "true"
  comment-id:
    description: Distinguishes the comments and artifacts of several gates. By default the working directory.
  advisory:
    description: Report, but succeed when blocked. Invalid input still fails.
    default: "false"

outputs:
  verdict:
    description: "`pass` or `blocked`."
  blockers:
    description: The number of blocking findings.
  report:
    description: The path of the JSON report, relative to the workspace. Empty after invalid input.
  routes:
    description: Each mode's routing decision, as JSON.
  new-trials:
    description: A directory laid out like eval/trials, with the trials that the commit lacks. Upload it.
  artifact:
    description: The name to upload `new-trials` under, so that the command in the comment finds it.

runs:
  using: docker
  image: Dockerfile
