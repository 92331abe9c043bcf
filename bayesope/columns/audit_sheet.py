"""The sheet on which people label rows: a column of ids, `intent` and, with a target's, `table`."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import narwhals as nw

from bayesope.columns.header import Header, recognising
from bayesope.limits import MAX_AUDITS, check_limit
from bayesope.names import SPACES, WHOLE_WITH_POINT, column_key, label_key, listing, quoted, tidy
from bayesope.options.reading import ReadOptions
from bayesope.problems import Finding, InputError
from bayesope.tables.sources import is_path, open_parts
from bayesope.tables.table import Field, Frame, Table
from bayesope.tables.text import replacing
from bayesope.wording import spreadsheet_text

INTENT, TABLE = "intent", "table"
_TABLES = "log", "target"
_MARKED = re.compile(r"'+[-=+@\t\r\n]")
_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)")  # as xlsx writes a character by its code
_PLAIN_NUMBER = re.compile(r"0|-?[1-9]\d{0,14}")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")
_DATE = re.compile(r"\d{1,4}([-/.]\d{1,4}){1,2}( [\d:]+)?|\d{1,2}-[A-Z][a-z]{2}|[A-Z][a-z]{2}-\d\d")


@dataclass(frozen=True)
class Sheet:
    name: str
    intents: dict[str, str]  # by id, for the rows that are filled in
    ids: list[str]  # of all its rows
    maybe_rewritten: list[str]  # those of the ids that are as a spreadsheet would leave a number


def tidy_id(rows: Frame) -> Frame:
    """With `row_id` as sheets and logs are matched: its text, trimmed, without a last `.0`."""
    text = nw.col("row_id")
    whole = nw.when(text.str.contains(WHOLE_WITH_POINT)).then(text.str.replace_all(r"\.0+$", ""))
    trimmed = rows.with_columns(row_id=text.str.strip_chars(SPACES))
    return trimmed.with_columns(row_id=whole.otherwise(text))


def with_ids(
    table: Table, column: int, others: Mapping[str, Field], *, numbered: bool = False
) -> Frame:
    return tidy_id(table.select({"row_id": Field(column, "text"), **others}, numbered=numbered))


def fragile_ids(path: Path, ids: Sequence[str]) -> list[Finding]:
    """A warning, if a spreadsheet that opens this file would save its ids otherwise."""
    fragile = [text for text in ids if _is_odd_number(text) or _DATE.fullmatch(text)]
    if path.suffix.lower() != ".csv" or not fragile:
        return []
    message = (
        f"A spreadsheet that opens {path} will rewrite ids such as {quoted(fragile[0])}. If people "
        "will label it in one, write an .xlsx file instead."
    )
    return [Finding("ids_fragile", message)]


def _is_odd_number(row_id: str) -> bool:
    """Such as 007, which a spreadsheet takes for a number and writes otherwise."""
    return bool(_NUMBER.fullmatch(row_id)) and not _PLAIN_NUMBER.fullmatch(row_id)


def looks_rewritten(row_id: str) -> bool:
    """As a spreadsheet saves a date, a number of over 15 digits, or a failed formula."""
    rounded = re.fullmatch(r"-?\d([.,]\d+)?[eE]\+\d+|-?\d{15,}0|#[A-Z/0]+[?!]", row_id)
    return bool(rounded or _DATE.fullmatch(row_id))


def open_sheets(options: ReadOptions) -> Sequence[Table]:
    """Of --audits, which is a file, a frame, or a folder or list of them."""
    row_id, reward = str(options.row_id), options.reward or "reward"
    ours = recognising([row_id, spreadsheet_text(row_id), INTENT, TABLE, reward], [reward])
    return open_parts(
        options.audits,
        _name(options),
        options.encoding,
        lambda x: ours(x.replace(":", "_", 1)) or ours(x),
    )


def _name(options: ReadOptions) -> str:
    return str(options.audits) if is_path(options.audits) else "the sheet of audits"


def read_sheets(options: ReadOptions) -> dict[str, Sheet]:
    """The intents of the log's rows and of the target's; nothing if every sheet is of grades."""
    reward = column_key(options.reward or "reward")
    parts = [
        list(_rows(table, str(options.row_id)))
        for table in open_sheets(options)
        if Header(table).find(INTENT) is not None
        or not any(column_key(x).startswith(reward) for x in table.columns)
    ]
    return {
        table: _sheet(
            _name(options), [[row[:2] for row in part if row[2] == table] for part in parts]
        )
        for table in (_TABLES if parts else ())
    }


def unmarked(text: str) -> str:
    return text[bool(_MARKED.match(text)) :]


def _sheet(name: str, parts: Sequence[Sequence[tuple[str, str]]]) -> Sheet:
    filled, doubtful = [], []
    for written in parts:
        own = [(unmarked(text), intent) for text, intent in written if intent]
        filled += own
        check_limit(len(filled), MAX_AUDITS, f"audits in {name}", "Join them to the log instead.")
        if not any(map(_is_odd_number, (text for text, _ in written))):  # else such ids survived
            doubtful += [text for text, label in written if label and _PLAIN_NUMBER.fullmatch(text)]
    uses = Counter(text for text, _ in filled)
    if uses[""]:
        raise InputError(f"{name} has an intent with no id beside it. Give its id, or remove it.")
    if repeated := [text for text in uses if uses[text] > 1]:
        rounded = any(map(looks_rewritten, repeated))
        remedy = rewritten_remedy(repeated) if rounded else "Keep one row for each."
        raise InputError(f"{name} repeats the ids {listing(repeated)}. {remedy}")
    ids = [unmarked(text) for written in parts for text, _ in written if text]
    return Sheet(name, dict(filled), list(dict.fromkeys(ids)), doubtful)


def rewritten_remedy(ids: Sequence[str]) -> str:
    return (
        f"A spreadsheet, or a reader that guesses types, may have rewritten {listing(ids, 3)}. "
        "Ask `bayesope audit` for the same sheet as .xlsx, where ids stay text, and paste the "
        "intents into it; in pandas, read with dtype=str."
    )


def _rows(table: Table, row_id: str) -> Iterator[tuple[str, str, str]]:
    header = Header(table)
    ids, intent = header.find_any(row_id, spreadsheet_text(row_id)), header.find(INTENT)
    if ids is None or intent is None:
        raise InputError(
            f"{table.name} should have the columns {quoted(row_id)} and 'intent', but has "
            f"{listing(table.columns)}. Rename them, or name the ids' column with --row-id."
        )
    read = {INTENT: Field(intent, "text")}
    read |= {} if (column := header.find(TABLE)) in (None, ids) else {"of": Field(column, "text")}
    found = table.fetch(with_ids(table, ids, read).head(MAX_AUDITS + 1))
    check_limit(len(found[INTENT]), MAX_AUDITS, f"or more rows in {table.name}", "Split it.")
    intents = list(map(tidy, found[INTENT]))
    tables = list(map(label_key, found.get("of", ["log"] * len(intents))))
    if others := {x for x, each in zip(tables, intents, strict=True) if each} - set(_TABLES):
        raise InputError(
            f"In {table.name}, the column 'table' holds {listing(sorted(others))}. It says which "
            "table an id is from: write 'log' or 'target', or rename the column."
        )
    return zip(found["row_id"].tolist(), intents, tables, strict=True)


def check_destination(path: Path, row_id: str, encoding: str) -> None:
    """Only a sheet that nobody has filled in is replaced."""
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise InputError(f"{path} should end in .xlsx or .csv. Choose another name.")
    if not path.exists():
        return
    try:
        (table,) = open_parts(path, str(path), encoding, recognising([row_id, INTENT, TABLE]))
        header = Header(table)
        kept = {header.find_any(row_id, spreadsheet_text(row_id)), header.find(TABLE) or 0}
        blank = {f"c{at}": Field(at, "key") for at in range(len(table.columns)) if at not in kept}
        is_filled = nw.any_horizontal(
            nw.lit(False), *(nw.col(x) != "" for x in blank), ignore_nulls=True
        )
        free = bool(blank) and None not in kept
        free = free and not len(
            table.fetch(table.select(blank).filter(is_filled).head(1))[min(blank)]
        )
    except ValueError:
        free = False
    if not free:
        raise InputError(f"{path} exists, and is not an empty sheet. Choose another file name.")


def write_sheet(
    path: Path,
    row_id: str,
    ids: Sequence[str],
    tables: Sequence[str],
    intents: Sequence[str],
    encoding: str,
    blank: Sequence[str] = (INTENT,),
) -> None:
    """`tables` has each row's, or is empty if all are the log's. People fill in what is `blank`."""
    further = [*([name, *[""] * len(ids)] for name in blank), *[[TABLE, *tables]] * bool(tables)]
    if path.suffix.lower() == ".xlsx":
        kept = [
            spreadsheet_text(text) if _MARKED.match(text) else text for text in ids
        ]  # read without one
        with replacing(path) as draft:
            return _write_workbook(draft, [[row_id, *kept], *further], intents)
    if codecs.lookup(encoding).name == "utf-8" and not "".join([row_id, *ids]).isascii():
        encoding = "utf-8-sig"  # without its mark, Excel takes the file for cp1252
    with replacing(path) as draft, draft.open("w", encoding=encoding, newline="") as stream:
        rows = zip(map(spreadsheet_text, [row_id, *ids]), *further, strict=True)
        return csv.writer(stream, quoting=csv.QUOTE_ALL).writerows(rows)


def _write_workbook(path: Path, columns: Sequence[Sequence[str]], intents: Sequence[str]) -> None:
    """Every cell is text, and `intent` offers a list. Each column starts with its header."""
    import openpyxl

    ids, illegal = columns[0], openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE
    if odd := [text for text in (*ids, *intents) if illegal.search(text)]:
        raise InputError(f"A workbook cannot hold the control codes in {listing(odd)}. Use .csv.")
    book = openpyxl.Workbook()
    sheet, choices = book.active, book.create_sheet("Intents")
    sheet.title, sheet.freeze_panes = "Audit", "A2"
    for page, column, texts in (
        *((sheet, openpyxl.utils.get_column_letter(at), x) for at, x in enumerate(columns, 1)),
        (choices, "A", intents),
    ):
        page.column_dimensions[column].width = 40
        for row, text in enumerate(texts, start=1):
            cell = page[f"{column}{row}"]
            cell.value, cell.number_format = _ESCAPE.sub("_x005F_", text) or None, "@"
            if text:
                cell.data_type = "s"  # else a leading = makes a formula
    offer = openpyxl.worksheet.datavalidation.DataValidation(
        "list", formula1=f"Intents!$A$1:$A${len(intents)}", allow_blank=True
    )
    offer.add(f"B2:B{len(ids)}")
    if intents:
        sheet.add_data_validation(offer)
    else:
        book.remove(choices)
    book.save(path)
