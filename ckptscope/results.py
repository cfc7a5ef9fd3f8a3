"""The types of the dicts that the analyses return. `docs/commands.md` explains their keys."""

from typing import Any, Literal, NotRequired, TypedDict


class NotChecked(TypedDict):
    name: str
    reason: str


class Judged(TypedDict):
    verdict: Literal["pass", "fail", "unknown"]
    not_checked: list[NotChecked]


class Finding(TypedDict):
    kind: str
    tensor: str | None
    message: str
    hint: str | None
    is_warning: bool
    count: int | None
    first: list[int] | None
    cause: str | None


class CheckResult(Judged):
    ok: bool
    path: str
    findings: list[Finding]
    tensors: int
    read: int
    with_checksum: int
    deliberate: list[str]
    unsaved: list[str]
    accepted_by: str | None
    imports: list[str]
    unknown_imports: list[str]
    renames: NotRequired[dict[str, str]]
    guesses: NotRequired[dict[str, str]]
    missing: NotRequired[list[str]]
    shape_mismatch: NotRequired[list[str]]
    dtype_mismatch: NotRequired[list[str]]
    unused: NotRequired[list[str]]
    candidates: NotRequired[dict[str, list[str]]]
    rename_rules: NotRequired[list[str]]
    framework: NotRequired[str]
    grown: NotRequired[list[str]]
    new_head: NotRequired[list[str]]
    command: NotRequired[str | None]
    command_without_head: NotRequired[str | None]


class Compared(TypedDict):
    a: str
    b: str
    equal: bool
    max_abs: float | None
    rel_l2: float | None
    cosine: float | None
    changed: int | None
    became_nan: int | None
    became_inf: int | None
    became_finite: int | None
    permutation: list[int] | None
    shapes: list[list[int]]


class WeightPair(Compared):
    faithful: bool
    status: str
    change: str | None
    paired_by: str
    expected_permutation: list[int] | None
    dtypes: list[str]
    error: str | None


class DiffResult(Judged):
    equal: bool
    faithful: bool
    worst: dict[str, Any] | None
    settings: list[dict[str, Any]]
    paired: Literal["name", "auto"]
    pairs: list[WeightPair]
    only_a: list[str]
    only_b: list[str]
    ignored_a: list[str]
    ignored_b: list[str]
    graph: dict[str, Any] | None


class Divergence(Compared):
    node_a: dict[str, Any] | None
    node_b: dict[str, Any] | None
    last_equal: dict[str, str] | None


class OutputPair(Compared):
    sqnr: NotRequired[float]
    top1_agreement: NotRequired[float | None]
    worst_sample: NotRequired[str | int | None]


class DiffRunResult(Judged):
    equal: bool
    first_divergence: Divergence | None
    pairs: list[OutputPair]
    tried: list[list[dict[str, Any]]]
    refused: dict[str, str] | None
    samples: NotRequired[int]
    layers: NotRequired[list[dict[str, Any]]]
    worst_layer: NotRequired[dict[str, str] | None]
    keep: NotRequired[list[str]]
    only_a: list[str]
    only_b: list[str]
    inputs: list[dict[str, Any]]
    agreeing: list[dict[str, Any]]


class TimelineResult(TypedDict):
    folder: str
    steps: list[int]
    scalars: dict[str, list[list[float]]]
    tensors: dict[str, list[dict[str, Any]]]
    first_non_finite: dict[str, Any] | None
    first_non_finite_scalar: dict[str, Any] | None
    blow_ups: list[dict[str, Any]]
    spikes: list[dict[str, Any]]
    went_wrong_at: int | None
    last_good: int | None
    unchanged: list[str]
    fetched: NotRequired[dict[str, list[dict[str, Any]]]]
    problems: list[dict[str, Any]]


class Written(TypedDict):
    output: str
    files: list[str]
    bytes: int


class ExportResult(Written):
    format: str
    dry_run: bool
    tensors: list[dict[str, Any]]
    left_out: list[dict[str, str]]
    warnings: list[str]


class ExtractResult(Written):
    nodes: int
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    warnings: list[str]
