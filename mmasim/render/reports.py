"""A campaign's report."""

from collections import Counter

from mmasim.hardware import Outcome, Report
from mmasim.render.text import count, table

_COLUMNS = {
    "forms": "forms",
    "passed": "passed",
    "mismatch": "differ",
    "fault": "faulted",
    "hang": "hung",
    "skipped": "skipped",
    "outputs": "outputs",
    "mismatches": "mismatches",
}
_DETAILED = 20


def failure(outcome: Outcome) -> str:
    what = f"{outcome.mismatches:,} of {outcome.outputs:,} outputs differ" if outcome.mismatches else outcome.status
    lines = [f"{outcome.name}: {what}; {outcome.detail}", *map(str, outcome.first[:3])]
    return "\n  ".join(lines + [f"saved {path}" for path in outcome.fixtures])


def summary(report: Report) -> str:
    families = report.by_family()
    totals = families | {"total": sum(families.values(), Counter[str]())}
    rows = [[family, *(counts[key] for key in _COLUMNS)] for family, counts in totals.items()]
    failures = report.failures
    lines = [failure(outcome) for outcome in failures[:_DETAILED]]
    if failures:
        more = f" {len(failures) - _DETAILED} more failures are in the report." if len(failures) > _DETAILED else ""
        lines.append(f'"expected" is the model and "got" is the GPU.{more}\n')
    for run in report.runs:
        shard = f", shard {run.shard}/{run.shards}" if run.shards > 1 else ""
        lines.append(f"{run.origin} ({run.arch}): seed {run.seed}{shard}, {run.seconds:g} s")
    lines.append(table([["family", *_COLUMNS.values()], *rows]))
    reasons = Counter(outcome.detail for outcome in report.outcomes if outcome.status == "skipped")
    lines += [f"skipped {count(number, 'form')}: {reason}" for reason, number in reasons.items()]
    return "\n".join(lines + [f"incomplete: {gap}" for gap in report.gaps])
