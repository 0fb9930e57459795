"""One module for each command, named after it, with a function or a Typer group called `command`."""
