"""`evalchef page`."""

from pathlib import Path
from typing import Annotated

import typer

from evalchef_pipelines import api
from evalchef_pipelines.cli.common import Panel, app, emit


@app.command(rich_help_panel=Panel.DECIDE)
def page(file: Annotated[Path, typer.Argument(help="The HTML file to write.")]) -> None:
    """Write a web page that compares pasted results. It needs no install, and makes no request.

    Example: `evalchef page compare.html`
    """
    written = api.page(file)
    emit({"file": str(written)}, [f"Wrote {written}.", "Next: open it in a browser, and paste your results."])
