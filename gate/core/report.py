"""The report: everything that a check concluded. Every output format renders it."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, Self

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import replace

from gate.core.codes import CODES
from gate.core.text import format_snippet

Level = Literal["blocker", "warning", "waived", "inherited"]
Role = Literal["model", "alternate", "challenger", "unlisted"]
Action = Literal["keep", "swap", "adopt", "measure", "refuse"]
# In the order in which they are displayed. An "added" case has no old trials, and an "unmeasured" one no new trials.
ChangeKind = Literal[
    "newly_failing", "newly_passing", "still_failing", "undecided", "still_passing", "added", "unmeasured"
]
# Fields of Finding that renderers use, and that the JSON report and its schema omit.
INTERNAL_FINDING_FIELDS = ("command", "snippet")


class Remedy(NamedTuple):
    advice: str  # plain text, with commands and keys between backticks
    command: tuple[str, ...] = ()  # the arguments of the command that `advice` quotes
    snippet: str = ""  # JSON to paste, which follows `advice`

    @classmethod
    def with_snippet(cls, advice: str, value: Any) -> Self:
        return cls(advice, snippet=format_snippet(value)[1:-1])

    def __str__(self) -> str:
        return f"{self.advice} `{self.snippet}`" if self.snippet else self.advice


class FindingText(NamedTuple):
    """What a rule reports."""

    message: str
    remedy: Remedy | str | None = None  # None for the advice of the finding's code
    subject: str | None = None
    file: str | None = None  # the location, if it is not the mode's entry in the policy
    is_about_model: bool = True  # False if it applies to every model of the mode


class Finding(Struct, kw_only=True, frozen=True):
    code: str  # a key of CODES
    level: Level = "blocker"
    mode: str | None = None
    model: str | None = None
    subject: str | None = None
    message: str  # plain text, which may quote users and models
    remedy: str  # plain text, with commands, keys and JSON to paste between backticks
    file: str | None = None  # relative to the project
    line: int | None = None
    command: tuple[str, ...] | UnsetType = UNSET
    snippet: str | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.code not in CODES:
            raise LookupError(f"the finding code {self.code!r} is not in CODES")

    @classmethod
    def create(cls, code: str, message: str, remedy: Remedy | str | None = None, /, **fields: Any) -> Self:
        """`remedy` defaults to the advice of `code`."""
        advice = CODES[code].advice.replace("gate explain MODE", f"gate explain {fields.get('mode') or 'MODE'}")
        remedy = remedy if isinstance(remedy, Remedy) else Remedy(remedy or advice)
        fields |= {"command": remedy.command or UNSET, "snippet": remedy.snippet or UNSET}
        return cls(code=code, message=message, remedy=str(remedy), **fields)

    @property
    def structured_remedy(self) -> Remedy:
        advice = self.remedy.removesuffix(f" `{self.snippet}`") if self.snippet else self.remedy
        return Remedy(advice, self.command or (), self.snippet or "")


def has_blocker(findings: Iterable[Finding]) -> bool:
    return any(finding.level == "blocker" for finding in findings)


class FailingCase(Struct, kw_only=True, frozen=True):
    id: str
    passed: int
    decided: int
    label: str  # wrong, unparseable, truncated, refused, forbidden_tool, ...
    reason: str
    known_failing: bool = False


class SliceRow(Struct, kw_only=True, frozen=True):
    group_by: str  # tags.NAME, gold.FIELD, gold, or precision.FIELD
    value: str
    cases: int | float  # for a precision, the cases in which the class is predicted, weighted by how often
    successes: float
    lower_bound: float | None
    minimum_quality: float | None  # None for an automatic slice


class ModelRow(Struct, kw_only=True, frozen=True):
    """One model's evidence from one series. Unknown values are None."""

    model: str
    source: str
    role: Role
    deciding: bool  # the series that approves or refuses this model
    cases: int  # distinct cases with a decided trial
    cases_attempted: int
    trials: int
    passed: int
    failed: int
    undecided: int
    successes: float
    successes_max: float
    pass_rate: float | None
    lower_bound: float | None
    upper_bound: float | None
    selection_bound: float | None
    corrected_floor: float | None = None  # set if labels raise minimum_quality for the judge's errors
    k: int | None = None  # of pass_at_k and pass_hat_k
    pass_at_k: float | None
    pass_hat_k: float | None
    mean_score: float | None
    mean_cost_usd: float | None
    mean_latency_ms: float | None
    monthly_cost_usd: float | None
    eligible: bool
    reasons: list[str]
    cases_needed: int | None
    failing: list[FailingCase]  # at most MAX_FAILING_CASES, worst first
    failing_cases: int
    slices: list[SliceRow] = field(default_factory=list)  # declared first


class Proposal(Struct, frozen=True):
    action: Action
    model: str | None
    message: str  # one sentence, in the form of Finding.remedy
    command: str | None = None


class CaseOutput(Struct, kw_only=True, frozen=True):
    """One side of a comparison of a case. The texts are those of one trial, which is a failing one if any fails."""

    passed: int
    decided: int
    label: str = ""
    reason: str = ""  # empty for a pass
    output: str | None  # None if it was not recorded
    tool_calls: str = ""  # one call per line


class CaseDiff(Struct, kw_only=True, frozen=True):
    id: str
    kind: ChangeKind
    old: CaseOutput | None  # None if that side has no trials
    new: CaseOutput | None

    def map_texts(self, map_text: Callable[[str], str]) -> Self:
        """Apply `map_text` to the reason, the output and the tool calls of both sides."""

        def map_side(side: CaseOutput | None) -> CaseOutput | None:
            return side and replace(
                side,
                reason=map_text(side.reason),
                output=side.output and map_text(side.output),
                tool_calls=map_text(side.tool_calls),
            )

        return replace(self, old=map_side(self.old), new=map_side(self.new))


class Change(Struct, kw_only=True, frozen=True):
    """The mode's model in the change against its model on the base. Each difference is head minus base."""

    base_model: str
    newly_failing: list[str]
    newly_passing: list[str]
    removed: list[str]
    lower_bound: float | None
    mean_cost_usd: float | None
    mean_latency_ms: float | None
    monthly_cost_usd: float | None
    outputs: list[CaseDiff] = field(default_factory=list)  # of at most MAX_CHANGED_OUTPUTS of `newly_failing`


class SelectedCase(Struct, kw_only=True, frozen=True):
    """A case that `gate run --case` or `--failing` selected."""

    model: str
    id: str
    passed: int
    decided: int
    previous_passed: int  # in the case's previous revision
    previous_decided: int
    reason: str  # empty for a pass


class ModeReport(Struct, kw_only=True):
    mode: str
    model: str | None  # None for a mode that the policy does not have yet
    minimum_quality: float
    consistency_floor: float | None
    k: int | None  # None without a spec
    billing: Literal["api", "subscription"]
    monthly_calls: int | None
    proposal: Proposal
    models: list[ModelRow]
    change: Change | None = None
    selected_cases: list[SelectedCase] = field(default_factory=list)
    # Only `gate import` fills these.
    stub: dict[str, Any] | None = None
    spec: dict[str, Any] | None = None
    not_established: list[str] = field(default_factory=list)


class Report(Struct, kw_only=True):
    schema: int = 1
    verdict: Literal["pass", "blocked"]
    as_of: str
    base: str | None = None
    findings: list[Finding]
    modes: list[ModeReport]

    @classmethod
    def from_findings(
        cls, findings: list[Finding], modes: list[ModeReport], as_of: str, base: str | None = None
    ) -> Self:
        """Derive the verdict from `findings`. No other code sets it."""
        levels = ("blocker", "waived", "inherited", "warning")
        findings = sorted(findings, key=lambda finding: levels.index(finding.level))
        verdict: Literal["pass", "blocked"] = "blocked" if has_blocker(findings) else "pass"
        return cls(verdict=verdict, as_of=as_of, base=base, findings=findings, modes=modes)

    def omit_internal_fields(self) -> Self:
        unset = dict.fromkeys(INTERNAL_FINDING_FIELDS, UNSET)
        return replace(self, findings=[replace(finding, **unset) for finding in self.findings])

    def map_outputs(self, map_diff: Callable[[CaseDiff], CaseDiff]) -> Self:
        """Apply `map_diff` to the `outputs` of each mode's `change`."""
        changes = (m.change and replace(m.change, outputs=[*map(map_diff, m.change.outputs)]) for m in self.modes)
        return replace(self, modes=[replace(m, change=change) for m, change in zip(self.modes, changes, strict=True)])

    @property
    def blockers(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "blocker"]
