"""Signs that a table has a design which no option names."""

import narwhals as nw

from bayesope.columns.header import Header
from bayesope.columns.plan import Plan
from bayesope.designs.interactions import interactions
from bayesope.designs.passes import residuals
from bayesope.names import quoted
from bayesope.options.reading import REWARD, ReadOptions
from bayesope.problems import Finding
from bayesope.tables.table import Field


def _with_ids(*names: str) -> tuple[str, ...]:
    return tuple(name + suffix for name in names for suffix in ("", "_id"))


_EPISODES = _with_ids("episode", "conversation", "dialog", "dialogue", "chat", "thread", "session")
_PAGES = _with_ids("slate", "page", "impression", "request", "query")
_STEPS = *_with_ids("step", "turn"), "turn_index", "turn_number", "step_index", "step_number"
_SLOTS = "position", "slot", "rank"
HINTING = (*_EPISODES, *_PAGES, *_STEPS, *_SLOTS)
_FIRST_LOOK = 500_000  # rows
_ALARM, _DEPENDENT = 4.0, 3.0  # standard errors


def unnamed_gathering(plan: Plan, options: ReadOptions) -> list[Finding]:
    """Rows are valued one by one, which is wrong if one's action bears on another's reward."""
    header, names = Header(plan.table), plan.table.columns
    step, slot = header.find_any(*_STEPS), header.find_any(options.position or "position", *_SLOTS)
    unit = header.find(options.unit) if options.unit else None
    episode, page = header.find_any(*_EPISODES), header.find_any(*_PAGES)
    column, remedy = unit, ""
    if step is not None and (column := unit if episode is None else episode) is not None:
        flags = f"--episode {names[column]} --step {names[step]}"
        remedy = f"If they are the steps of one conversation, give {flags}."
    elif slot is not None and (column := unit if page is None else page) is not None:
        remedy = f"If they are the slots of one page, give --slate {names[column]}."
    if (column := unit if column is None else column) is None:
        return []
    rows = plan.weighed({"together": Field(column, "label")}).head(_FIRST_LOOK)
    rows = rows.filter(nw.col("copies") == 1)
    if not len(plan.table.fetch(rows.select("copies").head(1))["copies"]):
        return []
    found = interactions(plan, rows, "together", {REWARD: residuals(plan, rows)[REWARD]}, True)
    interact = found.crossing.beyond(_ALARM) | found.pairing.beyond(_ALARM)
    shared = f"rows with the same {quoted(names[column])}"
    if (
        interact.any() and not found.dependence.beyond(_DEPENDENT).any()
    ):  # as when users keep an arm
        remedy = remedy or "Give --episode and --step for a conversation, or --slate for a page."
        message = (
            f"Among {shared}, one row's action bears on what the others earn, so they cannot be "
            f"valued one by one. {remedy}"
        )
        return [Finding("rows_interact", message, details={"column": names[column]})]
    if remedy and step is not None:
        return [Finding("steps_unnamed", f"The {shared} are valued one by one. {remedy}")]
    return []
