"""Says in plain words what a view's refresh costs, what takes most of that, and what would help."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ivmc.runtime.records import Run, State, View
from ivmc.runtime.reports import Timing

if TYPE_CHECKING:
    from ivmc.compiler.plan.operators import Operator

NOTICEABLE = 0.02  # seconds; what takes less is not worth any advice
OWNER = "owner"  # the option that marks the view of a dbt model. No view file can state it
_CLEAR_GAIN = 1.5


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s"


def capture_option(readers: Sequence[View], table: str, mode: str) -> str:
    """Spell the option that gives a table a mode, for whoever defines the views that read it."""
    is_model = any(OWNER in view["definition"]["options"] for view in readers)
    return f"the config `capture={{{table!r}: {mode!r}}}`" if is_model else f"`--capture {table}={mode}`"


def _full_option(view: View) -> str:
    return "The config `refresh='full'`" if OWNER in view["definition"]["options"] else "`WITH (refresh = 'full')`"


def costliest(captures: Mapping[str, float], statements: Sequence[Timing]) -> tuple[str, str, float]:
    """Return the kind, the name and the seconds of what took longest: a source, or the rules of a kind of operator."""
    parts: dict[tuple[str, str], float] = defaultdict(float)
    rule = ""
    for timing in statements:
        head, colon, _ = timing.rule.partition(": ")
        rule = head if colon and head.replace("-", "").replace(" ", "").isalpha() and head[0].isupper() else rule
        parts["operator", rule] += timing.seconds
    parts |= {("source", key): seconds for key, seconds in captures.items()}
    (kind, name), seconds = max(parts.items(), key=lambda part: part[1], default=(("operator", ""), 0))
    return kind, name, round(seconds, 6)


def verdict(view: View, state: State, run: Run | None, operators: Sequence[Operator], advice: Mapping[str, str]) -> str:
    """Judge a view by its latest refresh that had work to do. `advice` has a faster way to capture each source."""
    query = state["costs"]["query_seconds"]
    if view["strategy"] == "recompute":
        cost = f"Each refresh runs the whole query, in {duration(query)}, because {view['reason']}."
        is_asked_for = "refresh" in view["definition"]["options"]
        return cost + " Without that, it could be incremental." * (query > NOTICEABLE and not is_asked_for)
    if state["parked"]:
        cost = f"Each refresh runs the whole query for now, in {duration(query)}, because {state['parked']}."
        way = next(iter(advice.values()), "") or f"{_full_option(view)} would end the attempts at steps"
        return cost + f" {_capitalized(way)}." * (query > NOTICEABLE)
    if run is None:
        return f"No refresh has had changes to apply yet. Its query takes {duration(query)}."
    seconds, (kind, name, share) = run["seconds"], run["costliest"]
    ratio = f"{query / seconds:.1f} times as long" if query > seconds > 0 else "no longer"
    sentences = [f"A refresh takes {duration(seconds)}, and its query {ratio}: {duration(query)}."]
    labels = {one["source"]["key"]: one["source"]["label"] for one in view["inputs"]}
    part = f"finding the changes to {labels.get(name, name)}" if kind == "source" else f"the operator {name}"
    sentences += [f"The largest part, {duration(share)}, is {part}."] if name else []
    way = _what_would_help(view, seconds, query, operators, advice.get(name, "") if kind == "source" else "")
    return " ".join([*sentences, f"{_capitalized(way)}."])


def _what_would_help(view: View, seconds: float, query: float, operators: Sequence[Operator], capture: str) -> str:
    if seconds < NOTICEABLE:
        return "that is too little to be worth a change"
    if capture:
        return capture
    if rescan := next((one["title"] for one in operators if one["strategy"] == "rescan"), None):
        return f"a key to group or partition by would keep {rescan} from rereading its whole input"
    if query < _CLEAR_GAIN * seconds:
        return f"{_full_option(view)} would be about as fast, and keep no state"
    return "nothing needs to change"


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]
