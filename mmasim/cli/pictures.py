"""The option of the commands that can draw."""

from pathlib import Path
from typing import Annotated

import typer

Html = Annotated[Path | None, typer.Option("--html", metavar="FILE.html", help="Also draw it, in one page.")]
