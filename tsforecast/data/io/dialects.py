"""Irregular first and last lines of delimited text, which break DuckDB's dialect detection."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from tsforecast.data.io.footers import (
    MAX_FOOTER_ROWS,
    SAMPLE_ROWS,
    count_footer_rows,
    describe_footer,
    is_value,
)
from tsforecast.errors import UserError, format_list

SEPARATORS = "\t;|,"  # the comma comes last, as it also occurs within numbers


class Dialect(NamedTuple):
    """The separator and the column count of delimited text."""

    separator: str
    width: int  # the most common number of cells in a line


class Record(NamedTuple):
    """One parsed row of delimited text, with its position in the text."""

    fields: list[str]
    line_number: int
    start: int  # character offsets in the text
    stop: int


def detect_dialect(text: str) -> Dialect:
    """Choose the separator that splits the first lines of `text` most evenly, from a header on."""
    head = _get_head(text)
    scores = {}
    for separator in SEPARATORS:
        rows = [record.fields for record in _sample_records(head, separator)]
        rows = rows[: len(rows) - min(MAX_FOOTER_ROWS, (len(rows) - 1) // 3)]
        widths = [len(row) for row in rows]
        width = max(widths[::-1], key=Counter(widths).__getitem__, default=1)
        if width > 1:
            first = widths.index(width)
            has_header = not any(map(is_value, rows[first]))
            scores[Dialect(separator, width)] = (
                widths.count(width) / len(widths[first:]),
                has_header,
            )
    return max(scores, key=scores.__getitem__, default=Dialect(",", 1))


def strip_footer(text: str, dialect: Dialect, findings: list[str]) -> str:
    """Remove a footer, starting at its first line whose width differs from the table's.

    Args:
        text: The content of the file.
        dialect: The separator and the width of the table.
        findings: The list to which findings are appended.
    """
    start = len(text)
    for _ in range(SAMPLE_ROWS):
        start = text.rfind("\n", 0, max(start - 1, 0)) + 1
    open_quote = '"' * (text.count('"', 0, start) % 2)  # the sample may start in a quoted cell
    records = _sample_records(open_quote + text[start:], dialect.separator)
    if all(len(record.fields) == dialect.width for record in records[-MAX_FOOTER_ROWS:]):
        return text
    footer = records[len(records) - count_footer_rows([record.fields for record in records]) :]
    for index, record in enumerate(footer):
        if len(record.fields) != dialect.width:
            if any(filled := [record.fields for record in footer[index:] if any(record.fields)]):
                findings.append(describe_footer(filled))
            return text[: start - len(open_quote) + record.start]
    return text


def align_header(text: str, dialect: Dialect, findings: list[str]) -> str:
    """Give the header and the rows one width, where they differ only by empty last cells.

    Args:
        text: The content of the file.
        dialect: The separator and the width of the table.
        findings: The list to which findings are appended.
    """
    separator, width = dialect
    records = _sample_records(_get_head(text), separator)
    is_data = (len(r.fields) >= width and any(map(is_value, r.fields)) for r in records)
    first = next((index for index, value in enumerate(is_data) if value), 0)
    if not first or width == 1:
        return text
    header = records[first - 1]
    name_count = len(header.fields)
    if name_count in (1, width) or any(map(is_value, header.fields)):
        return text
    if name_count < width:
        if any(any(record.fields[name_count:]) for record in records[first:]):
            return text
        end = header.stop - 1  # before the line break
        return text[:end] + separator * (width - name_count) + text[end:]
    if extra_names := [name for name in header.fields[width:] if name]:
        findings.append(
            f"The header has {name_count} names, but most rows have {width} cells. "
            f"{format_list(map(repr, extra_names))} is read as empty in those rows."
        )
    return _pad_rows(text, header, dialect)


def validate_line_widths(text: str, separator: str) -> None:
    """Raise a UserError if `separator` splits the lines of `text` into unequal cell counts."""
    widths = {record.line_number: len(record.fields) for record in _read_records(text, separator)}
    if len(set(widths.values())) <= 1:
        return  # quoted cells hold separators or line breaks
    modal_width = Counter(widths.values()).most_common(1)[0][0]
    first = next(number for number, width in widths.items() if width == modal_width)
    irregular_lines = [number for number, width in widths.items() if width != modal_width]
    number = next((number for number in irregular_lines if number > first), irregular_lines[-1])
    raise _make_width_error(number, widths[number], modal_width)


def _pad_rows(text: str, header: Record, dialect: Dialect) -> str:
    """Pad rows to the header's width. Reject a number in the optional cells as a column shift."""
    padded = io.StringIO()
    padded.write(text[: header.stop])
    for fields, line_number, start, stop in _read_records(text, dialect.separator):
        if start < header.stop:
            continue
        missing_count = len(header.fields) - len(fields)
        is_shifted = any(map(is_value, fields[dialect.width :]))
        if len(fields) < dialect.width or missing_count < 0 or is_shifted:
            raise _make_width_error(line_number, len(fields), dialect.width)
        padded.write(text[start:stop].rstrip("\n") + dialect.separator * missing_count + "\n")
    return padded.getvalue()


def _make_width_error(line_number: int, width: int, modal_width: int) -> UserError:
    return UserError(
        f"Line {line_number:,} has {width} cell(s) where most have {modal_width}. Correct or "
        "remove it."
    )


def _get_head(text: str) -> str:
    stop = 0
    for _ in range(SAMPLE_ROWS):
        stop = text.find("\n", stop) + 1 or len(text)
    return text[:stop]


def _sample_records(text: str, separator: str) -> list[Record]:
    """The records with stripped cells, or none if a quote is left open over a long text."""
    with suppress(UserError):
        records = islice(_read_records(text, separator), SAMPLE_ROWS)
        return [record._replace(fields=[*map(str.strip, record.fields)]) for record in records]
    return []


def _read_records(text: str, separator: str) -> Iterator[Record]:
    stream, start = io.StringIO(text), 0
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    try:
        for fields in reader:
            if fields:
                yield Record(fields, reader.line_num, start, stream.tell())
            start = stream.tell()
    except csv.Error as error:
        raise UserError(
            f"Line {reader.line_num:,} has an unterminated cell. Check the quotes."
        ) from error
