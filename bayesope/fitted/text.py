"""`--text` and `--examples`: a column for each built mapper, in every table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bayesope.columns.header import Header, named_sources, recognising
from bayesope.columns.plan import Plan, Request, Rule, check_values
from bayesope.columns.read_options import ReadOptions
from bayesope.fitted.step import Fitted
from bayesope.fitted.text_mappers import LONGEST_TEXT, TextMappers, load_encoder, text_key
from bayesope.limits import MAX_INTENTS, check_limit
from bayesope.problems import Finding, InputError
from bayesope.tables.copies import Copy
from bayesope.tables.names import label_key, listing, quoted, tidy
from bayesope.tables.sources import open_parts
from bayesope.tables.table import Field

MOST_EXAMPLES = 100_000
_FEWEST_EXAMPLES = 5  # different texts of an intent
_ENOUGH_EXAMPLES = 20
_ROWS_AT_ONCE = 4_096


class TextStep:
    flag = "--text"
    tables: tuple[str, ...] = ("log", "target", "labelled")

    def __init__(self, options: ReadOptions) -> None:
        if options.labelled is not None:
            raise InputError(
                "--examples serves as the labelled table too. Move the rows of --labelled into it."
            )
        self.reads = recognising([options.text])
        texts, intents = _read_examples(options)
        self._findings = list(_check_examples(texts, intents, options))
        encoder = None if options.encoder is None else load_encoder(options.encoder)
        self._mappers = TextMappers(texts, intents, encoder, options.seed)

    def add_columns(self, parts: Sequence[Copy], request: Request) -> Fitted:
        options, labelled, roles = request.options, [], {}
        columns = {name: f"mapper_{name}" for name in self._mappers.names}
        for part in parts:
            header = Header(part)
            if taken := [column for column in columns.values() if header.find(column) is not None]:
                raise InputError(
                    f"--text adds the columns {listing(columns.values())}, but {part.name} has "
                    f"{listing(taken)} already. Rename yours."
                )
            column = header.require("text", options.text)
            batches = part.batches({"words": Field(column, "text")}, _ROWS_AT_ONCE)
            labels = (self._mappers.label(batch["words"]) for batch in batches)
            labelled.append(part.with_columns(list(columns.values()), labels))
            roles[part.columns[column]] = "text"
        if options.mappers is not None:
            options = replace(options, mappers=named_sources(options.mappers, "mapper") | columns)
        roles |= dict.fromkeys(columns.values(), "mapper, built from the text")
        return Fitted(labelled, options, roles, self._findings if request.part == "log" else ())


def _read_examples(options: ReadOptions) -> tuple[list[str], list[str]]:
    """Each text, and its intent under that intent's commonest spelling."""
    ours = recognising([options.text, options.intent or "intent"])
    texts: list[str] = []
    intents: list[str] = []
    for table in open_parts(options.examples, "the examples", options.encoding, ours):
        header, plan = Header(table), Plan(table)
        column, intent = (
            header.require("text", options.text),
            header.require("intent", options.intent),
        )
        if column == intent:
            raise InputError(f"--text names {quoted(options.text)}, the intent. Name the text.")
        plan.rules.append(Rule(plan.read("words", column, "text") != "", (column,), "a text"))
        plan.read_filled("intent_key", intent, "the text's true intent")
        plan.read("intent", intent, "text")
        check_values(plan)
        found = table.fetch(plan.rows().head(MOST_EXAMPLES + 1 - len(texts)))
        texts += [text[:LONGEST_TEXT] for text in found["words"]]
        intents += map(tidy, found["intent"])
        check_limit(len(texts), MOST_EXAMPLES, "or more examples", "Give a sample of each intent.")
    spellings = sorted(Counter(intents).items(), key=lambda pair: pair[::-1])
    usual = {label_key(spelling): spelling for spelling, _ in spellings}
    return texts, [usual[label_key(intent)] for intent in intents]


def _check_examples(
    texts: Sequence[str], intents: Sequence[str], options: ReadOptions
) -> Iterator[Finding]:
    counts = Counter(intent for _, intent in set(zip(map(text_key, texts), intents, strict=True)))
    if len(counts) < 2:
        raise InputError(
            f"The examples have the intents {listing(counts)}. Give examples of at least two."
        )
    check_limit(len(counts), MAX_INTENTS, "intents in the examples", "Merge some, or see --intent.")
    if options.label_map is None:  # which could give them other names
        known = set(map(label_key, counts))
        counts.update({tidy(n): 0 for n in options.intents or () if label_key(n) not in known})

    def fewer_than(least: int) -> dict[str, int]:
        return {intent: count for intent, count in sorted(counts.items()) if count < least}

    if few := fewer_than(_FEWEST_EXAMPLES):
        raise InputError(
            f"There are too few examples of {_counted(few)}. Give at least {_FEWEST_EXAMPLES} "
            f"different texts of each intent, and {_ENOUGH_EXAMPLES} or more if you can."
        )
    if few := fewer_than(_ENOUGH_EXAMPLES):
        message = (
            f"There are few examples of {_counted(few)}, so the mappers are weak there and their "
            f"errors are barely measured. Give at least {_ENOUGH_EXAMPLES} of each intent."
        )
        yield Finding("few_examples", message, details={"examples": few})


def _counted(counts: dict[str, int], most: int = 12) -> str:
    shown = ", ".join(f"{quoted(name)} ({count})" for name, count in [*counts.items()][:most])
    return shown + f" and {len(counts) - most:,} more" * (len(counts) > most)
