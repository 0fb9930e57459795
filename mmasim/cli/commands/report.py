"""mmasim report"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmasim.cli.common import Json, Status
from mmasim.errors import FileError

if TYPE_CHECKING:
    from mmasim.hardware import Report


def conclude(report: "Report", path: Path | None, as_json: bool) -> Status:
    from mmasim.render.reports import summary

    print(report.to_json() if as_json else summary(report) + (f"\nwrote {path}" if path else ""))
    if report.failures:
        return Status.MISMATCH
    compared = any(outcome.outputs for outcome in report.outcomes)
    return Status.FINE if compared and not report.gaps else Status.BAD_INPUT


def command(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE_OR_FOLDER...", help="Reports of mmasim verify.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.json", help="Save the merged report.")
    ] = None,
    as_json: Json = False,
) -> Status:
    """Merge and summarise the reports of shards or of a fleet.

    The exit status is 1 if any form failed, and 2 if a shard is missing or unfinished.

    \b
    Example: mmasim report mmasim-verify -o merged.json
    """
    from mmasim.hardware import Report

    found = [each for path in paths for each in (sorted(path.rglob("report*.json")) if path.is_dir() else [path])]
    if not found:
        raise FileError(f"there is no report*.json in {', '.join(map(str, paths))}")
    merged = Report.load(*found)
    if output:
        merged.save(output)
    return conclude(merged, output, as_json)
