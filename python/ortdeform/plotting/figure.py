"""The picture: plain layers above, deformable ones below."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from .grids import Points
from .queries import Query
from .sampling import Bins, Taps

_PANEL_INCHES = 3.4
_MARGIN = 0.15
_LARGEST_SHOWN = (2048, 2048)


def draw(
    picture: Image.Image, traces: Sequence[Taps], depth: int, bins: Bins | None, query: Query | None
) -> Figure:
    count = len(traces) + (bins is not None) + (query is not None)
    figure = Figure((_PANEL_INCHES * count, 2 * _PANEL_INCHES + 0.5), layout="constrained")
    columns = figure.subplots(2, count, squeeze=False).T
    shown = picture.copy()
    shown.thumbnail(_LARGEST_SHOWN)
    for axes in columns.flat:
        axes.imshow(shown, extent=(0, picture.width, picture.height, 0))
        axes.set(xticks=[], yticks=[], facecolor="0.3")

    layers = f"{depth} layer{'s' * (depth > 1)}"
    for column, taps in zip(columns, traces, strict=False):
        for axes, points, kind in zip(column, taps[1:], ("Plain", "Deformable"), strict=True):
            axes.scatter(*points.T, s=12, color="red", edgecolors="white", linewidths=0.3)
            axes.scatter(*taps.centre, s=60, color="lime", edgecolors="black")
            axes.set_title(f"{kind}, {layers}, at {taps.centre[0]:.0f}, {taps.centre[1]:.0f}")
            _zoom(axes, np.vstack(taps))
    if bins is not None:
        for axes, boxes, kind in zip(columns[len(traces)], bins, ("Regular", "Moved"), strict=True):
            for box in boxes:
                _outline(axes, box[:2], box[2:], "red")
            _outline(axes, bins.regular[0, :2], bins.regular[-1, 2:], "yellow")
            axes.set_title(f"{kind} RoI bins")
            _zoom(axes, np.vstack(bins).reshape(-1, 2))
    if query is not None:
        _draw_query(*columns[-1], query=query)
    return figure


def _draw_query(above: Axes, below: Axes, *, query: Query) -> None:
    """The largest weights come last, and so lie on top."""
    order = np.abs(query.weights).argsort()
    strengths = np.nan_to_num(
        np.abs(query.weights[order]) / np.abs(query.weights).max(initial=1e-9)
    )
    below.scatter(
        query.points[order, 0],
        query.points[order, 1],
        s=6 + 50 * strengths,
        c=strengths,
        cmap="autumn_r",
        edgecolors="black",
        linewidths=0.3,
    )
    above.set_title(f"Query {query.number}")
    below.set_title("Its samples, by weight")
    for axes in (above, below):
        axes.scatter(
            query.origins[:, 0], query.origins[:, 1], s=60, color="lime", edgecolors="black"
        )
        if query.box is not None:
            _outline(axes, query.box[:2], query.box[2:], "yellow")
    corners = np.empty((0, 2)) if query.box is None else query.box.reshape(2, 2)
    _zoom(below, np.vstack([query.points, query.origins, corners]))


def _outline(axes: Axes, start: Points, end: Points, colour: str) -> None:
    axes.add_patch(Rectangle(tuple(start), *(end - start), fill=False, edgecolor=colour))


def _zoom(axes: Axes, points: Points) -> None:
    low, high = points.min(axis=0), points.max(axis=0)
    (x, y), reach = (low + high) / 2, (0.5 + _MARGIN) * max(*(high - low), 16)
    axes.set(xlim=(x - reach, x + reach), ylim=(y + reach, y - reach))
