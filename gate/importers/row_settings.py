"""Read generation settings from rows, and from other records whose keys the user chooses."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from gate.formats.tables import normalize_header
from gate.importers.row_values import is_blank, iter_row_values
from gate.importers.serving import hash_configuration

# Names are in the form that `normalize_header` returns. The first of each group is hashed into stored trials.
_SETTING_ALIASES = (
    "temperature temp", "topp", "topk", "minp", "frequencypenalty", "presencepenalty", "repetitionpenalty",
    "maxtokens maxoutputtokens maxcompletiontokens maxnewtokens", "reasoningeffort effort",
    "thinkingbudget budgettokens", "thinkinglevel", "systemprompt systemmessage", "config configuration configid",
)  # fmt: skip
_SETTING_NAMES = {alias: group.split()[0] for group in _SETTING_ALIASES for alias in group.split()}
_SYSTEM_PROMPT = "systemprompt"
_SETTINGS_OBJECTS = frozenset({
    "params", "parameters", "config", "configuration", "settings", "options", "generationconfig", "modelparams",
    "modelconfig", "modelkwargs", "hyperparameters", "request", "metadata", "reasoning", "thinking", "thinkingconfig",
})  # fmt: skip

type _Settings = dict[str, str | float]


@lru_cache(maxsize=1024)
def find_setting_name(path: str) -> str | None:
    """Return the setting that the dotted `path` names, such as `temperature` for `params.temperature`."""
    *parents, name = map(normalize_header, path.split("."))
    return _SETTING_NAMES.get(name) if _SETTINGS_OBJECTS.issuperset(parents) else None


def _normalize_value(value: Any) -> str | float:
    """Return one value for 0.5, "0.50" and "0,5", and one for "High" and "high"."""
    text = normalize("NFKC", str(value)).strip()
    with suppress(ValueError):
        return float(text.replace(",", "."))
    return text.casefold() if text.isalpha() else text


def _read_settings(row: Mapping[str, Any]) -> _Settings:
    named_values = ((find_setting_name(path), value) for path, value in iter_row_values(row))
    return {name: _normalize_value(value) for name, value in named_values if name and not is_blank(value)}


def compute_configurations(
    rows: Sequence[Mapping[str, Any]], models: Sequence[str | None], cases: Sequence[str | None]
) -> list[str]:
    """Return the `Record.configuration` of each of one file's `rows`, which have the given `models` and `cases`."""
    settings_by_row = [_read_settings(row) for row in rows]
    if not any(settings_by_row):
        return [""] * len(rows)
    if _has_system_prompt_per_case(settings_by_row, cases):
        for settings in settings_by_row:
            settings.pop(_SYSTEM_PROMPT, None)
    values: dict[str | None, dict[str, set[str | float]]] = defaultdict(lambda: defaultdict(set))  # by model and name
    for model, settings in zip(models, settings_by_row, strict=True):
        for name, value in settings.items():
            values[model][name].add(value)
    # A blank takes the model's only value, or a failure whose cell is blank would leave its series.
    defaults = {
        model: {name: next(iter(options)) for name, options in values[model].items() if len(options) == 1}
        for model in set(models)
    }
    return [
        hash_configuration(dict(sorted((defaults[model] | settings).items())), ())
        for model, settings in zip(models, settings_by_row, strict=True)
    ]


def _has_system_prompt_per_case(settings_by_row: Sequence[_Settings], cases: Sequence[str | None]) -> bool:
    """Return whether no two of several `cases` share a system prompt, which is then part of the case's input."""
    pairs = {
        (settings[_SYSTEM_PROMPT], case or index)
        for index, (settings, case) in enumerate(zip(settings_by_row, cases, strict=True))
        if _SYSTEM_PROMPT in settings
    }
    return len({case for _, case in pairs}) > 1 and len({prompt for prompt, _ in pairs}) == len(pairs)
