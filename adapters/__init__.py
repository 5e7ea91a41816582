"""Runtime adapters, installed as `gate_adapters`. They import no part of `gate`, which needs a newer Python."""
