"""The `driftswarm` command."""

# Each command imports what it needs, so that help and errors come quickly.
# ruff: noqa: PLC0415

import sys
import warnings
from pathlib import Path
from typing import Annotated

import jax
import typer

from driftswarm.core.errors import StudyError
from driftswarm.study.execution.compilation_cache import cache_compiled_code
from driftswarm.study.files import built_in_text, load_study

_TABLES = (".csv", ".tsv", ".txt", ".dat", ".arff", ".parquet", ".pq")
_DATA_SUFFIXES = (*_TABLES, ".gz", ".bz2", ".xz", ".zip", ".xlsx", ".xlsm", ".xls", ".ods")
_LISTS = (
    "--features",
    "--categories",
    "--forecast",
    "--series",
    "--missing",
    "--time",
    "--worlds",
    "--rivals",
)
_Devices = Annotated[
    str | None, typer.Option(help="A platform, such as cpu or gpu, or a number of devices.")
]
app = typer.Typer(
    help="Monte Carlo regret studies of a mutating swarm under drift.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def run(
    study: Annotated[
        Path | None, typer.Argument(help="A study file. Without one, the built-in study runs.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("results"),
    devices: _Devices = None,
    scheduler: Annotated[
        str | None, typer.Option(help="The address of a Dask scheduler to run on.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only print the size, memory and time.")
    ] = False,
) -> None:
    """Run a study, print its summary, and write its results and report. Run again, it resumes."""
    settings = load_study(study)

    from driftswarm import running
    from driftswarm.report.terminal import print_summary

    chosen = _chosen(devices)
    if scheduler:  # the workers compute, and one on this host may need its accelerator
        jax.config.update("jax_platforms", "cpu")
    cache_compiled_code()
    if dry_run:
        typer.echo(str(running.dry_run(settings, devices=chosen, scheduler=scheduler)))
        return
    print_summary(running.run(settings, out, devices=chosen, scheduler=scheduler, progress=True))
    typer.echo(f"Report: {out / 'report.html'}")


@app.command()
def suite(
    file: Annotated[
        Path | None,
        typer.Argument(
            help="A Python or TOML file with your learners. Without one, only ours play."
        ),
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("suite"),
    runs: Annotated[int | None, typer.Option(help="The scored runs in each world.")] = None,
    worlds: Annotated[list[str] | None, typer.Option(help="By default, all of them.")] = None,
    rivals: Annotated[list[str] | None, typer.Option(help="By default, all of them.")] = None,
    devices: _Devices = None,
) -> None:
    """Play your learners against tuned rivals in the standard worlds. Run again, it resumes."""
    from driftswarm.suite import files, playing

    given = files.load_learners(file) if file else {}
    given |= {} if runs is None else {"runs": runs}
    cache_compiled_code()
    card = playing.run(
        **given, out=out, worlds=worlds, rivals=rivals, devices=_chosen(devices), progress=True
    )
    typer.echo(f"{card}\n\nReport: {out / 'scorecard.html'}")


@app.command()
def init(study: Annotated[Path, typer.Argument(help="The file to create.")]) -> None:
    """Write a commented study file to start from."""
    try:
        study.parent.mkdir(parents=True, exist_ok=True)
        with study.open("x", encoding="utf-8") as file:
            file.write(built_in_text())
    except OSError as error:
        raise StudyError(f"Cannot create {study}: {error.strerror}. Choose another name.") from None
    typer.echo(f"Wrote {study}. Edit it, then pass it to `driftswarm run`.")


@app.command()
def report(folder: Annotated[Path, typer.Argument(help="The output folder of a run.")]) -> None:
    """Print the summary again, and redraw the report from the stored results."""
    from driftswarm.report.files import render
    from driftswarm.report.terminal import print_summary
    from driftswarm.study.results.folder import Folder

    stored = Folder(folder)
    results = stored.load()
    with stored.claimed():
        stored.write(render(results))
    print_summary(results)
    typer.echo(f"Report: {folder / 'report.html'}")


@app.command()
def verify(
    out: Annotated[Path, typer.Option(help="The folder for the figures.")] = Path("verification"),
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="Picks the random draws.")] = 0,
) -> None:
    """Check the seven claims of the theory against their exact values. Exits 1 if one fails."""
    from driftswarm import theory
    from driftswarm.report import claims
    from driftswarm.study.results.folder import Folder

    folder = Folder(out)
    cache_compiled_code()
    with folder.claimed():
        typer.echo("Simulating, which takes a minute or so.", err=True)
        found = theory.verify(seed)
        folder.write(claims.render(found))
    typer.echo(claims.as_text(found))
    typer.echo(f"\nReport: {out / claims.PAGE}")
    raise typer.Exit(0 if all(claim.holds for claim in found) else 1)


@app.command()
def replay(
    data: Annotated[
        Path | None,
        typer.Argument(help="A text, Excel or Parquet file. Without one, a generated stream."),
    ] = None,
    target: Annotated[str | None, typer.Option(help="The column to predict.")] = None,
    features: Annotated[
        list[str] | None,
        typer.Option(help="The columns to use. By default, all numbers and categories."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("replay"),
    time: Annotated[
        list[str] | None,
        typer.Option(help="The column or columns of the time, or none to keep the file's order."),
    ] = None,
    day_first: Annotated[
        bool | None, typer.Option("--day-first/--month-first", help="In dates, if in doubt.")
    ] = None,
    series: Annotated[
        list[str] | None,
        typer.Option(help="The column or columns of the series, for a model each."),
    ] = None,
    categories: Annotated[
        list[str] | None, typer.Option(help="Columns of numbers that are codes for categories.")
    ] = None,
    classes: Annotated[
        bool | None,
        typer.Option(help="Whether the target is a class. By default, if it has two values."),
    ] = None,
    lags: Annotated[
        int | None,
        typer.Option(help="How many past targets the models see. By default, the latest."),
    ] = None,
    delay: Annotated[int, typer.Option(help="How many steps late each target is known.")] = 0,
    forecast: Annotated[
        list[str] | None, typer.Option(help="The column or columns of your own forecasts.")
    ] = None,
    level: Annotated[float, typer.Option(help="The share that the intervals should cover.")] = 0.9,
    missing: Annotated[list[str] | None, typer.Option(help="Codes for a missing value.")] = None,
    warm_up: Annotated[float, typer.Option(help="The share of rows that goes unscored.")] = 0.1,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark, if in doubt.")] = None,
    encoding: Annotated[str, typer.Option(help="That of a text file.")] = "utf-8",
) -> None:
    """Judge the predictors on your own stream, and forecast it. Run again, it plays new rows."""
    if data is not None and target is None:
        raise StudyError("--target is missing. Name the column to predict.")

    from driftswarm import replaying
    from driftswarm.forecasting.forecaster import FILE
    from driftswarm.streams.example import CHANGE_POINTS, example_stream

    if data is None:
        rows = ", ".join(map(str, CHANGE_POINTS))
        typer.echo(f"No file was given, so this is a generated stream that jumps at rows {rows}.\n")
    cache_compiled_code()
    found = replaying.replay(
        example_stream() if data is None else data,
        "y" if target is None else target,
        features,
        time=time,
        day_first=day_first,
        series=series,
        categories=categories,
        classes=classes,
        lags=lags,
        delay=delay,
        forecast=forecast,
        level=level,
        missing=missing or (),
        warm_up=warm_up,
        decimal=decimal,
        encoding=encoding,
        out=out,
        progress=True,
    )
    typer.echo(f"{found}\n\nReport: {out / 'report.html'}\nForecaster: {out / FILE}")


def _chosen(devices: str | None) -> int | str | None:
    return int(devices) if devices and devices.isdecimal() else devices


def _one_value_each(arguments: list[str]) -> list[str]:
    """`--features a b` as `--features a --features b`, the only form that Click takes."""
    spelled: list[str] = []
    for argument in arguments:
        listing = spelled[-2:-1] in ([option] for option in _LISTS)
        is_data = Path(argument).suffix.lower() in (*_DATA_SUFFIXES, ".py", ".toml")
        more = listing and not argument.startswith("--") and not is_data
        spelled += [spelled[-2], argument] if more else [argument]
    return spelled


def main() -> None:
    """Run the command. Bad input exits 2, and a failure to write exits 1, with no traceback."""
    warnings.formatwarning = lambda message, *_args, **_kwargs: f"Note: {message}\n"
    try:
        app(_one_value_each(sys.argv[1:]), prog_name="driftswarm")
    except (StudyError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, StudyError) else 1)
