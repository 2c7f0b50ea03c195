"""Data files, as chunks of a table."""

import bz2
import csv
import dataclasses
import gzip
import io
import lzma
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import pandas as pd
from pyarrow import parquet

from driftswarm.core.errors import StudyError, suggest

_WORKBOOKS, _PARQUET = (".xlsx", ".xlsm", ".xls", ".ods"), (".parquet", ".pq")
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS, _SPACES = (",", ";", "\t", "|", r"\s+"), r"\s+"
_HEADER_WITHIN_LINES, _LONGEST_LINE, _CHUNK_CELLS = 100, 100_000, 10**6
_SPARE_COLUMNS = 16  # for separators that trail a row but not the header
_NO_HEADER = "The file has no header: it needs a header row that names its columns."


def spelling(name: object) -> str:
    """A column's name without what users vary: letter case and spaces."""
    return " ".join(str(name).split()).casefold()


@dataclasses.dataclass
class DataFile:
    """A text file, workbook or Parquet file. The header is the row that names the `target`."""

    path: Path
    target: str
    encoding: str
    separator: str | None = None
    """Known once reading has begun."""
    notes: list[str] = dataclasses.field(default_factory=list)

    def chunks(self) -> Iterator[pd.DataFrame]:
        """The rows that are not empty. Those of a text file are indexed by their line."""
        try:
            yield from self._parquet() if self.path.suffix.lower() in _PARQUET else self._text()
        except (StudyError, MemoryError):
            raise
        except UnicodeError:
            fix = "Save it as CSV in UTF-8, or set encoding, such as cp1252 or utf-16."
            raise StudyError(f"{self.path} is not {self.encoding} text. {fix}") from None
        except pd.errors.ParserError as error:
            raise StudyError(f"{self.path} is not a table: below its header, {error}") from None
        except Exception as error:  # each format's library has errors of its own for a damaged file
            reason = getattr(error, "strerror", None) or error
            raise StudyError(f"Cannot read {self.path}: {reason}.") from error

    def _parquet(self) -> Iterator[pd.DataFrame]:
        with self.path.open("rb") as stream, parquet.ParquetFile(stream) as file:
            for batch in file.iter_batches(max(1, _CHUNK_CELLS // max(len(file.schema), 1))):
                yield batch.to_pandas()

    def _opened(self) -> IO[str]:
        suffix = self.path.suffix.lower()
        if suffix in _WORKBOOKS:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # pandas'
                book = pd.read_excel(self.path, None, header=None, dtype=object, engine="calamine")
            cells = {name: book[name][:_HEADER_WITHIN_LINES].to_numpy().flat for name in book}
            naming = [name for name in book if spelling(self.target) in map(spelling, cells[name])]
            sheet = max(naming or book, key=lambda name: len(book[name]))
            self.notes += [f"Of {len(book)} sheets, only {sheet!r} was read."] * (len(book) > 1)
            return io.StringIO(book[sheet].to_csv(header=False, index=False))
        if suffix == ".zip":
            with zipfile.ZipFile(self.path) as archive:
                names = [n for n in archive.namelist() if not re.search(r"(^|/)(\.|$)", n)]
                if len(names) != 1 or names[0].lower().endswith(_WORKBOOKS + _PARQUET):
                    raise StudyError(f"{self.path} holds {names}, not one text file. Unpack it.")
                return io.TextIOWrapper(archive.open(names[0]), self.encoding)
        file: IO[str] = _OPENERS.get(suffix, open)(self.path, "rt", encoding=self.encoding)
        return file

    def _text(self) -> Iterator[pd.DataFrame]:
        with self._opened() as file:
            names, rows = self._header(file), 0
            width, spaced = len(names) + _SPARE_COLUMNS, self.separator == _SPACES
            for raw in pd.read_csv(
                file,
                sep=self.separator,
                names=range(width),
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=self.separator != "\t",
                chunksize=max(1, _CHUNK_CELLS // width),
            ):
                # A spreadsheet that has met two kinds of separator leaves cells of only the other.
                filled = raw.apply(lambda cells: cells.str.strip(" \t,;\u00a0").fillna("") != "")
                is_comment = raw[0].str.match(r"#($|[\s#])", na=False)
                is_comment &= ~(raw[0].str.match(r"# ?\d+$", na=False) & (raw[1] > ""))
                kept = filled.any(axis=1) & ~is_comment
                chunk, filled = (
                    raw[kept].where(filled[kept], "").iloc[:, : len(names)],
                    filled[kept],
                )
                faults = {
                    "has more cells than the header has names. Put quotes around any cell that "
                    "holds the separator, and any second table in a file of its own": (
                        filled.iloc[:, len(names) :]
                    ),
                    "has too few cells, and spaces cannot show which is missing. Write NA there": (
                        ~filled.iloc[:, : len(names) * spaced]
                    ),
                    "opens a quote that takes in the rows after it. Remove it, or close it": (
                        chunk.apply(self._holds_rows, width=len(names))
                    ),
                }
                for fault, cells in faults.items():
                    for row in cells.any(axis=1).to_numpy().nonzero()[0][:1]:
                        raise StudyError(f"Row {rows + row + 1} of {self.path} {fault}.")
                rows += len(chunk)
                yield chunk.set_axis(names, axis=1)

    def _holds_rows(self, cells: "pd.Series[str]", width: int) -> "pd.Series[bool]":
        """A stray quote makes one cell of all the rows up to the next quote."""
        broken = cells[cells.str.contains("\n", regex=False)]
        lines, separators = (broken.str.count(f"[{each}]") for each in ("\n", self.separator))
        return (separators >= lines * (width - 1)).reindex(cells.index, fill_value=False)

    def _header(self, file: IO[str]) -> list[str]:
        """The names, leaving `file` at the first row. A title may hold the target's name too."""
        lines = [file.readline(_LONGEST_LINE) for _ in range(_HEADER_WITHIN_LINES)]
        if any(line.lower().startswith("@attribute") for line in lines):
            raise StudyError(f"{self.path} is an ARFF file, which is not read. Save it as CSV.")
        headers = [header for each in _SEPARATORS for header in _headers(lines, each)]
        naming = [each for each in headers if spelling(self.target) in map(spelling, each[3])]
        if not naming:
            rank, _, _, names = max(headers, default=((False,), 0, "", []))
            fix = suggest(self.target, filter(None, names)) if rank[0] else _NO_HEADER
            raise StudyError(f"target = {self.target!r} is not a column of {self.path}. {fix}")
        _, number, separator, names = max(naming)
        if lines[number].count('"') % 2:
            raise StudyError(f"The header of {self.path} has an open quote. Put it on one line.")
        self.separator = separator if len(names) > 1 else ";"  # a comma is then part of a number
        file.seek(0)
        for _ in range(number + 1):
            file.readline(_LONGEST_LINE)
        return names


def _headers(lines: list[str], separator: str) -> Iterator[tuple[Any, int, str, list[str]]]:
    """Each line that could be a header, after a rank that says how much it looks like one."""
    cells = (_cells(line.lstrip("\ufeff").removeprefix("# "), separator) for line in lines)
    rows = [(number, row) for number, row in enumerate(cells) if any(row)]
    for (number, row), (_, below) in zip(rows, [*rows[1:], (0, [])], strict=False):
        words, under = ([bool(re.match(r"\W*[^\W\d]", n)) for n in each] for each in (row, below))
        counts = [int(name) for name in row if name.isdecimal()]
        numbered = len(counts) > 1 and counts == list(range(counts[0], counts[0] + len(counts)))
        is_data = under in (words, []) and any(re.fullmatch(r"[-+$\d.,/: ]+", name) for name in row)
        if separator == _SPACES and (len(row) != len(below) or re.search("[,;\t|]", "".join(row))):
            continue
        is_data |= len(row) == 1 and bool(re.search(r"[,;\t|]\W*\d", row[0]))
        if (any(words) and not is_data) or (numbered and number == rows[0][0]):
            heads_numbers = not below or sum(under) < sum(words)
            rank = heads_numbers, separator != _SPACES and len(row) > 1, sum(words), -number
            yield rank, number, separator, row


def _cells(line: str, separator: str) -> list[str]:
    if separator == _SPACES:
        line, separator = " ".join(line.split()), " "
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() if cell.strip(" ,;\t") else "" for cell in cells]
