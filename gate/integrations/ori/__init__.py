"""The Ori adapter: installation status, and evals generated from a spec. It does not require Ori."""
