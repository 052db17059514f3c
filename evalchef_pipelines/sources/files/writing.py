"""Sheets for people to open. No cell runs as a formula, and `read_table` gives each back as it was."""

import io
from pathlib import Path
from typing import Any

import polars as pl

from evalchef_pipelines.config.loading import write_file
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.sources.files.cells import as_text

XLSX_CELL_CHARACTERS = 32_767
_XLSX_ROWS = 1_048_575
_XLSX_DIGITS = 15
_WIDEST_COLUMN = 60
# Text that already starts with apostrophes gets one more, so that taking one off is always right.
_FORMULA = r"('*(?:\s*[=+\-@]|[\t\r]))"


def write_sheet(frame: pl.DataFrame, path: str | Path, *, choices: dict[str, list[str]] | None = None) -> None:
    """Writes CSV, TSV or XLSX, by the suffix. In XLSX, `choices` gives columns a drop-down list."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"{path} is not a kind of sheet that can be written. End its name in .csv, .tsv or .xlsx.")
    plain = pl.DataFrame([column if column.dtype.is_numeric() else as_text(column) for column in frame.iter_columns()])
    write_file(path, _as_xlsx(plain, choices or {}, path) if suffix == ".xlsx" else _as_csv(plain, suffix))


def unguard_formulas(cells: pl.DataFrame) -> pl.DataFrame:
    """Takes off the apostrophe that keeps a CSV cell from running as a formula."""
    guarded = [column.name for column in cells.iter_columns() if column.str.starts_with("'").any()]
    return cells.with_columns(pl.col(guarded).str.replace(f"^'{_FORMULA}", "${1}"))


def _guard_formulas(cells: pl.Series) -> pl.Series:
    return cells.str.replace(f"^{_FORMULA}", "'${1}") if cells.dtype == pl.String else cells


def _as_csv(frame: pl.DataFrame, suffix: str) -> bytes:
    guarded = pl.DataFrame([_guard_formulas(column) for column in frame.iter_columns()])
    guarded.columns = _guard_formulas(pl.Series(frame.columns, dtype=pl.String)).to_list()
    data = io.BytesIO()
    # Excel needs the byte-order mark to read UTF-8.
    guarded.write_csv(data, include_bom=True, separator="\t" if suffix == ".tsv" else ",", quote_style="non_numeric")
    return data.getvalue()


def _as_xlsx(frame: pl.DataFrame, choices: dict[str, list[str]], path: Path) -> bytes:
    import xlsxwriter

    if frame.height > _XLSX_ROWS:
        raise InputError(f"{path}: a sheet holds {_XLSX_ROWS:,} rows, not {frame.height:,}. Write a .csv file instead.")
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        heading = book.add_format({"bold": True, "bottom": 1})
        text = book.add_format({"num_format": "@", "text_wrap": True, "valign": "top"})
        number = book.add_format({"valign": "top"})
        sheet.freeze_panes(1, 0)
        for index, column in enumerate(frame.iter_columns()):
            texts = as_text(column).to_list()
            longest = max((len(cell) for cell in texts if cell), default=0)
            if longest > XLSX_CELL_CHARACTERS:
                raise InputError(
                    f'{path}: column "{column.name}" has a cell of {longest:,} characters, and an XLSX cell holds '
                    f"{XLSX_CELL_CHARACTERS:,}. Write a .csv file instead."
                )
            sheet.set_column(index, index, min(max(longest, len(column.name), 10) + 2, _WIDEST_COLUMN), text)
            _write_text(sheet, 0, index, column.name, heading)
            # A column is numbers or text throughout, since a mixed one is read back rounded.
            as_numbers = column.dtype.is_numeric() and all(_fits_excel(cell) for cell in texts if cell)
            for row, cell in enumerate(texts, start=1):
                if cell and as_numbers:
                    sheet.write_number(row, index, float(cell), number)
                elif cell:
                    _write_text(sheet, row, index, cell, text)
            if column.name in choices:
                rule = {"validate": "list", "source": choices[column.name], "show_error": False}
                sheet.data_validation(1, index, max(frame.height, 1), index, rule)
    return data.getvalue()


def _fits_excel(number: str) -> bool:
    return sum(map(str.isdigit, number.lstrip("-0."))) <= _XLSX_DIGITS and "inf" not in number


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    # XlsxWriter would take such a text for its own markup and write it unescaped.
    if text.startswith("<r>") and text.endswith("</r>"):
        sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:], style)
    else:
        sheet.write_string(row, column, text, style)


def write_table(frame: pl.DataFrame, path: Path) -> None:
    """As a sheet, or as Parquet, which keeps every type."""
    if path.suffix.lower() not in (".parquet", ".csv", ".tsv", ".xlsx"):
        raise InputError(f"{path} is no kind of file that can be written. End its name in .csv, .xlsx or .parquet.")
    if path.suffix.lower() != ".parquet":
        write_sheet(frame, path)
        return
    frame.write_parquet(content := io.BytesIO())
    write_file(path, content.getvalue())
