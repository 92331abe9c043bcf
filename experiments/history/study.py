"""Drift over time, daily looks and backtests."""

from experiments.history import backtests, looks, wander
from experiments.runner import means_by_case

PARTS = {
    "wander": means_by_case("history-wander", wander.measure, list(wander.CASES)),
    "looks": means_by_case("history-looks", looks.ever_ships, ["plain", "with --time"], 300),
    "power": means_by_case("history-power", looks.power, list(looks.LIFTS)[1:]),
    "vowpal": means_by_case(
        "history-vowpal", looks.beside_vowpal_wabbit, list(looks.LIFTS)[::2], 50
    ),
    "backtests": backtests.pooled,
}
