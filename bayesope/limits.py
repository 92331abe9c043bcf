"""The largest inputs that bayesope takes."""

from bayesope.problems import InputError

MAX_INTENTS = 500  # also the most labels that one mapper may have in regular use
MAX_MAPPERS = 32
MAX_POLICIES = 128
MAX_PERIODS = 500
MAX_DAYS = 4_000  # of a log whose period is left to be chosen
MAX_SEGMENT_COLUMNS = 4
MAX_LEVELS = 200  # of one column of segments or of loggers
MAX_METRICS = 16  # columns of guardrails, and of --per
MAX_COVARIATES = 32  # scores, and predicted values in the target
MAX_PROXIES = 8
MAX_STEPS = 1_000  # of an episode
MAX_CELLS = 200_000
MAX_AUDITS = 100_000  # rows of a sheet
MAX_SUMS = 25_000_000  # numbers that one table is reduced to: 200 MB
MAX_VALUATION = 8_000_000  # policies times intents squared, which a review's memory follows


def check_limit(found: int, limit: int, what: str, remedy: str) -> None:
    if found > limit:
        raise InputError(f"There are {found:,} {what}; the limit is {limit:,}. {remedy}")


def check_valuation_size(intents: int, policies: int) -> None:
    most = MAX_VALUATION // max(intents, 1) ** 2
    remedy = "Review fewer at a time with --policies."
    check_limit(policies, most, f"policies with {intents} intents", remedy)


def too_many_labels(column: str, place: str) -> InputError:
    return InputError(
        f"Column {column!r} in {place} has a different label on too many rows, as ids or free text "
        f"would; the limit is {MAX_INTENTS} labels in regular use. Leave it out by naming the "
        "right columns with --mappers or --intent."
    )


def too_many_cells(place: str) -> InputError:
    return InputError(
        f"There are over {MAX_CELLS:,} distinct combinations of labels (cells) in {place}, which "
        "is the limit. Use fewer mappers (--mappers) or coarser labels."
    )
