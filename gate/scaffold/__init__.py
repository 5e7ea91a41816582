"""Generate the files of `gate init`: a policy, a spec, their JSON Schemas and the workflow."""
