from experiments.history import looks, wander
from experiments.study import Study, main

main(
    "history",
    {
        "wander": Study(wander.measure, list(wander.CASES)),
        "looks": Study(looks.ever_ships, ["plain", "with --time"], 300),
        "power": Study(looks.power, list(looks.LIFTS)[1:]),
        "vowpal": Study(looks.beside_vowpal_wabbit, list(looks.LIFTS)[::2], 50),
    },
)
