"""One tensor across the steps of a run."""

from collections.abc import Iterator

from ckptscope.analysis.timeline import Point, Track
from ckptscope.render.layout.columns import columns
from ckptscope.render.layout.lines import Line, bold, dim, sections, warn
from ckptscope.render.plots.plot import plot
from ckptscope.render.timeline.report import figure, norm_of


def track_lines(track: Track, width: int, height: int, mark: int | None) -> Iterator[Line]:
    """Plots `height` rows high, and a row for each checkpoint. `mark` is the step to point at."""
    norms = [(point.step, norm) for point in track.points if (norm := norm_of(point)) is not None]
    changes = [(point.step, point.change) for point in track.points if point.change is not None]
    header = ("step", "L2 norm", "largest", "change")
    return sections(
        [bold(track.name), *([warn("It never changed.")] if track.is_unchanged else [])],
        [dim("L2 norm"), *plot(norms, width, height, mark=mark)] if norms[1:] else (),
        columns((_row(point, point.step == mark) for point in track.points), align=">>>>", header=header),
        [dim("L2 norm of the change"), *plot(changes, width, height, mark=mark, style="magenta")]
        if changes[1:]
        else (),
    )


def _row(point: Point, is_marked: bool) -> list[Line]:
    step = warn(f"▸ {point.step}") if is_marked else str(point.step)
    return [step, *(figure(value, 4) for value in (norm_of(point), point.max_abs, point.change))]
