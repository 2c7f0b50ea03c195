"""Data files, as chunks of a table."""

import csv
import dataclasses
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import pandas as pd
from pyarrow import ArrowException, parquet  # type: ignore[attr-defined]

from driftswarm.core.errors import StudyError, suggest

_SEPARATORS = (",", ";", "\t", "|")
_HEADER_WITHIN_LINES, _LONGEST_LINE = 100, 100_000
_CHUNK_CELLS = 10**6
_SPARE_COLUMNS = 16  # for separators that trail a row but not the header


def spelling(name: object) -> str:
    """A column's name without what users vary: letter case and spaces."""
    return " ".join(str(name).split()).casefold()


@dataclasses.dataclass
class DataFile:
    """A CSV, TSV or Parquet file. The header of a text file is the row that names the `target`."""

    path: Path
    target: str
    encoding: str
    separator: str | None = None
    """Known once reading has begun."""

    def chunks(self) -> Iterator[pd.DataFrame]:
        """The rows that are not empty, under the header's names."""
        try:
            is_parquet = self.path.suffix.lower() in (".parquet", ".pq")
            yield from self._parquet() if is_parquet else self._text()
        except UnicodeError:
            fix = "Save it as CSV in UTF-8, or set encoding, such as cp1252 or utf-16."
            raise StudyError(f"{self.path} is not {self.encoding} text. {fix}") from None
        except pd.errors.ParserError as error:
            raise StudyError(f"{self.path} is not a table: below its header, {error}") from None
        except (OSError, EOFError, LookupError, zlib.error, ArrowException) as error:
            reason = getattr(error, "strerror", None) or error
            raise StudyError(f"Cannot read {self.path}: {reason}.") from None

    def _parquet(self) -> Iterator[pd.DataFrame]:
        with self.path.open("rb") as stream, parquet.ParquetFile(stream) as file:
            for batch in file.iter_batches(max(1, _CHUNK_CELLS // max(len(file.schema), 1))):
                yield batch.to_pandas().dropna(how="all")

    def _text(self) -> Iterator[pd.DataFrame]:
        opened = gzip.open if self.path.suffix.lower() == ".gz" else open
        with opened(self.path, "rt", encoding=self.encoding) as file:
            names = self._header(file)
            width, rows = len(names) + _SPARE_COLUMNS, 0
            for raw in pd.read_csv(
                file,
                sep=self.separator,
                names=range(width),
                dtype=str,
                na_filter=False,
                skipinitialspace=self.separator != "\t",
                chunksize=max(1, _CHUNK_CELLS // width),
            ):
                # A spreadsheet that has met two kinds of separator leaves cells of only the other.
                filled = raw.apply(lambda cells: cells.str.strip(" \t,;\u00a0").fillna("") != "")
                chunk, filled = (each[filled.any(axis=1)] for each in (raw, filled))
                for row in filled.iloc[:, len(names) :].any(axis=1).to_numpy().nonzero()[0][:1]:
                    raise StudyError(
                        f"Row {rows + row + 1} of {self.path} has more cells than the header has "
                        f"names. Put quotes around any cell that holds a {self.separator!r}."
                    )
                self._check_quotes(chunk.iloc[:, : len(names)], rows)
                rows += len(chunk)
                yield chunk.where(filled, "").iloc[:, : len(names)].set_axis(names, axis=1)

    def _check_quotes(self, chunk: pd.DataFrame, rows_before: int) -> None:
        """A stray quote makes one cell of all the rows up to the next."""
        for _, cells in chunk.items():
            for row in cells.str.contains("\n", regex=False, na=False).to_numpy().nonzero()[0]:
                if cells.iloc[row].count(self.separator) >= chunk.shape[1] - 1:
                    raise StudyError(
                        f"Row {rows_before + row + 1} of {self.path} opens a quote that takes in "
                        "the rows after it. Remove the quote, or close it."
                    )

    def _header(self, file: TextIO) -> list[str]:
        """The names, leaving `file` at the first row. A title may hold the target's name too."""
        lines = [file.readline(_LONGEST_LINE) for _ in range(_HEADER_WITHIN_LINES)]
        readings = [
            (number, separator, _cells(line.removeprefix("\ufeff"), separator))
            for number, line in enumerate(lines)
            for separator in _SEPARATORS
        ]
        naming = [each for each in readings if spelling(self.target) in map(spelling, each[2])]
        number, self.separator, names = max(
            naming or readings, key=lambda reading: sum(map(_is_name, reading[2]))
        )
        for (
            later,
            separator,
            others,
        ) in naming:  # a title as wide as the header stands just above it
            adjacent = not any(line.strip(" ,;\t\r\n") for line in lines[number + 1 : later])
            if (
                later > number
                and adjacent
                and (separator, len(others)) == (self.separator, len(names))
            ):
                number, names = later, others
        if not naming:
            known = [name for name in names if _is_name(name)]
            fix = suggest(self.target, known) if known else "The file needs a header row."
            raise StudyError(f"target = {self.target!r} is not a column of {self.path}. {fix}")
        if lines[number].count('"') % 2:
            raise StudyError(f"The header of {self.path} has an open quote. Put it on one line.")
        if len(names) == 1:  # so a comma can only be part of a number
            self.separator = ";"
        file.seek(0)
        for _ in range(number + 1):
            file.readline(_LONGEST_LINE)
        return names


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() if cell.strip(" ,;\t") else "" for cell in cells]


def _is_name(cell: str) -> bool:
    return any(character.isalpha() for character in cell)
