"""Rows that have been read, and what was predicted for them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from driftswarm.core.means import Floats, Places
from driftswarm.streams.labels import Names


class Rows(NamedTuple):
    """Each array has an entry for each row, with NaN for what is missing."""

    number: Places
    """Its number in the user's data."""
    series: Names
    clock: Floats
    """Its time, or 0 if the stream has none."""
    values: Floats
    """Its features, the codes of its categories, and its forecasts."""
    y: Floats

    def take(self, which: Any) -> "Rows":
        """Some of the rows."""
        return Rows(*(each[which] for each in self))

    def then(self, later: "Rows") -> "Rows":
        """These rows, and some more."""
        return (
            Rows._make(map(np.concatenate, zip(self, later, strict=True))) if len(self.y) else later
        )


class Played(NamedTuple):
    """What was found for the rows with these `numbers`, in any order."""

    numbers: Places
    columns: dict[str, Floats]
    sampled: Places
    """The numbers of the rows that have `paths`."""
    paths: Floats
    """The filter swarm's slopes, and then its inputs."""

    @staticmethod
    def joined(parts: Sequence["Played"]) -> "Played":
        """The rows of all the `parts`."""
        if len(parts) == 1:
            return parts[0]
        numbers, columns, sampled, paths = zip(*parts, strict=True)
        whole = {name: np.concatenate([each[name] for each in columns]) for name in columns[0]}
        return Played(np.concatenate(numbers), whole, np.concatenate(sampled), np.vstack(paths))

    def of(self, numbers: Places) -> "Played":
        """The rows with these `numbers`, in their order."""
        order = np.argsort(self.numbers, kind="stable")
        places = order[np.searchsorted(self.numbers, numbers, sorter=order)]
        kept = np.isin(self.sampled, numbers) if len(self.sampled) else slice(None)
        columns = {name: each[places] for name, each in self.columns.items()}
        return Played(numbers, columns, self.sampled[kept], self.paths[kept])


def each_series(series: Names) -> Iterator[tuple[str, Any]]:
    """The name of each series, and which rows are its own."""
    if (series == series[0]).all():
        yield series[0], slice(None)
        return
    codes, names = pd.factorize(series)
    order = np.argsort(codes, kind="stable")
    yield from zip(names, np.split(order, np.bincount(codes).cumsum()[:-1]), strict=True)
