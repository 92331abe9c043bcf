"""The parts of the study of A/B tests, eval sets, judges and buckets."""

from experiments.evidence import arms, eval_sets, judges
from experiments.runner import means_by_case

PARTS = {
    "trials": arms.trials,
    "ramps": means_by_case("ramps", arms.ramped, arms.RAMPS, 100),
    "eval_sets": eval_sets.eval_sets,
    "judges": judges.judges,
    "useless_judge": judges.useless_judge,
    "favoured": means_by_case("favoured", judges.favoured, ["30 grades", "75 grades"]),
    "bucket": means_by_case("bucket", arms.bucket, ["running action known", "unknown"], 100),
}
