"""`ackline analyze`, and the EEG output that other commands share."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer
from rich.cells import cell_len

from ackline.cli.common import Json, one_line, out, print_json, require_extra, writing
from ackline_core.plurals import counted


def analyze(
    file: Annotated[Path, typer.Argument(help="An EDF, EDF+ or BDF recording.", readable=False)],
    no_rejection: Annotated[
        bool, typer.Option("--no-rejection", help="Keep flat, clipped and artifact windows.")
    ] = False,
    channels: Annotated[
        str | None, typer.Option(metavar="A,B", help="Analyse these channels, whatever their labels say.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the overview and the waves in this folder.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="PNG", help="Draw the result.")] = None,
    json: Json = False,
) -> None:
    """Run the EEG job on a file, with no servers."""
    wanted = None if channels is None else parse_channels(channels)
    require_extra("worker")
    from ackline.analysis.eeg import pipeline

    with TemporaryDirectory() as temporary:
        folder = save or Path(temporary)
        with writing(folder):
            overview = pipeline.analyze(file, folder, channels=wanted, rejection=not no_rejection)
        if plot:
            save_plot(folder, plot)
    if json:
        print_json(overview)
    else:
        show_overview(overview)


def parse_channels(text: str) -> list[str]:
    labels = [label.strip() for label in text.split(",") if label.strip()]
    if not labels:
        raise typer.BadParameter("name at least one channel, as in O1,O2", param_hint="--channels")
    return labels


def show_overview(overview: dict[str, Any]) -> None:
    # An overview that an older release stored has no session, and its channels have no quality.
    session, channels = overview.get("session"), overview["channels"]
    if session:
        _show_session(session)
    count = counted(len(channels), "channel")
    out.print(
        f"{_duration(overview['duration_s'])}, {count}. Band power in µV² and as a share; alpha peak in Hz."
    )
    bands = list(channels[0]["power_uv2"])
    rows = [["channel", "usable", *(f"{band}     " for band in bands), "peak", "quality" if session else ""]]
    for channel in channels:
        powers = [_power(channel["power_uv2"][band], channel["relative"][band]) for band in bands]
        peak = f"{channel['alpha_peak_hz']:.2f}" if channel["alpha_peak_hz"] else "-"
        usable = f"{channel['usable']:.0%}"
        rows.append([one_line(channel["label"]), usable, *powers, peak, _quality(channel)])
    _show_table(rows)

    by_reason: dict[str, list[str]] = {}
    for skipped in overview["skipped"]:
        by_reason.setdefault(skipped["reason"], []).append(skipped["label"])
    for reason, labels in by_reason.items():
        out.print(one_line(f"skipped {', '.join(labels)}: {reason}"))
    for warning in overview["warnings"]:
        out.print(one_line(f"warning: {warning['message']}"), style="yellow")


def _show_session(session: dict[str, Any]) -> None:
    if not session["channels"]:
        out.print("Session: unusable. No scalp channel has enough clean EEG.\n", style="bold")
        return
    labels = session["channels"]
    source = ", ".join(labels[:8]) + (f" and {len(labels) - 8} more" if len(labels) > 8 else "")
    clean = _duration(round(session["clean_s"]))
    out.print(one_line(f"Session: {session['quality']}, {clean} of clean signal from {source}"), style="bold")
    for band, uv2 in session["power_uv2"].items():
        if uv2 is not None:
            peak_hz = session["alpha_peak_hz"] if band == "alpha" else None
            peak = f", peak at {peak_hz:g} Hz" if peak_hz else ""
            out.print(f"  {band:<5} {session['relative'][band]:>4.0%} {_number(uv2):>7} µV²{peak}")
    out.print()


def _quality(channel: dict[str, Any]) -> str:
    """A channel can be clean and still not count, as an eye lead does. Older overviews do not say so."""
    quality: str = channel.get("quality", "")
    left_out = channel.get("in_session") is False and quality != "unusable"
    return f"{quality}, left out" if left_out else quality


def _show_table(rows: list[list[str]]) -> None:
    # The columns are padded here, because in a narrow terminal a rich table would cut digits off.
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        numbers = [pad + cell for pad, cell in zip(pads[1:-1], row[1:-1], strict=True)]
        line = "  ".join([row[0] + pads[0], *numbers, row[-1]]).rstrip()
        out.print(line, style="bold" if row is rows[0] else None)


def save_plot(folder: Path, png: Path) -> None:
    """Draw the result whose two output files lie in `folder`."""
    require_extra("worker")
    from ackline.analysis.eeg.plot import draw

    with writing(png.parent, f"draw {png}"):
        draw(folder, png)


def _power(uv2: float | None, share: float | None) -> str:
    if uv2 is None:
        return "-     "
    return f"{_number(uv2)} {'-' if share is None else f'{share:.0%}':>4}"


def _number(uv2: float) -> str:
    return f"{uv2:.3g}" if uv2 >= 1e7 else f"{uv2:.0f}" if uv2 >= 100 else f"{uv2:.1f}"


def _duration(seconds: float) -> str:
    return f"{seconds:g} s" if seconds < 120 else f"{seconds / 60:.1f} min"
