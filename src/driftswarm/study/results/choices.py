"""What a study chose, as part of its results."""

from typing import Any

import numpy as np
import xarray as xr

from driftswarm.study.choosing import Picks
from driftswarm.study.results.dataset import sweep_axes
from driftswarm.study.sweep import Axes

_MEANINGS = {
    "chosen": "the value that was chosen, if it is a number",
    "chosen_label": "the value that was chosen, or its label, as text",
    "chosen_at_edge": "whether that value is the least or the greatest of its grid",
}
CHOSEN = tuple(_MEANINGS)


def choices(results: xr.Dataset, grids: Axes, picks: Picks) -> dict[str, xr.DataArray]:
    """The variables that describe the `picks`."""
    columns: dict[str, list[Any]] = {name: [] for name in _MEANINGS}
    for path, grid in grids.items():
        numbers = np.array([np.nan if isinstance(label, str | bool) else label for label in grid])
        at_edge = np.isin(numbers, [numbers.min(), numbers.max()]) & (len(grid) > 1)
        for name, values in zip(columns, (numbers * 1.0, _labels(grid), at_edge), strict=True):
            columns[name].append(values[picks[path]])
    dims, coords = (*sweep_axes(results), "setting"), {"setting": list(grids)}
    return {
        name: xr.DataArray(np.stack(each, -1), coords, dims, attrs={"long_name": _MEANINGS[name]})
        for name, each in columns.items()
        if grids
    }


def picks_of(results: xr.Dataset, grids: Axes) -> Picks:
    """The inverse of `choices`, so that further runs have the same settings."""
    labels = {path: results["chosen_label"].sel(setting=path).values for path in grids}
    return {
        path: np.asarray((labels[path][..., None] == _labels(grid)).argmax(-1))
        for path, grid in grids.items()
    }


def _labels(grid: dict[Any, Any]) -> Any:
    return np.array([str(label) for label in grid])
