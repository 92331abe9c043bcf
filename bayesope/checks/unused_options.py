"""Options of the model and its sampler that this fit had no use for."""

from collections.abc import Iterator

from bayesope.checks.doubts import Doubt, NextStep, Stakes, coded
from bayesope.checks.evidence import Evidence
from bayesope.options.declaration import changed, no_effect
from bayesope.options.priors import Priors
from bayesope.problems import Finding, InputError

_OF_INDEPENDENT = {"source_share", "target_share", "right_label", "wrong_labels", "other_labels"}
_OF_REWARDS = {"intent_effect", "mapper_effect", "misplaced_effect", "cell_variety"}
_OF_REWARD_DRIFT = {"reward_drift", "drift_spread", "context_spread"}
_OF_HISTORY = {"history_drift", "drift_spread", "context_spread"}
_DEPENDENT_APPLIES = (
    "under --model auto, when intents rest on the mappers and one of those ran on every row"
)


def model_options(evidence: Evidence) -> Iterator[Finding]:
    posterior = evidence.posterior
    options, is_dependent = posterior.options, posterior.shifts.shared_odds is not None
    if options.shared_error and posterior.shifts.agreement and not is_dependent:
        raise InputError(
            f"--shared-error applies only {_DEPENDENT_APPLIES}. Leave it out, or use that model."
        )
    if options.shared_error and not is_dependent:
        yield no_effect(["shared_error"], "no row's intent rests on the mappers")
    used = _OF_INDEPENDENT if len(evidence.cells.intents) > 1 else set()
    used = used | (_OF_REWARDS if posterior.valuations else set())
    used = used | (_OF_REWARD_DRIFT if posterior.draws.reward_scale is not None else set())
    used = used | (_OF_HISTORY if posterior.draws.history_scale is not None else set())
    idle = [name for name in changed(options.priors or Priors()) if name not in used]
    if idle and not is_dependent:
        yield no_effect(["prior"], f"this fit has no use for {', '.join(idle)}")
    tuning = changed(options.settings) if options.settings else []
    is_exact = "n_steps" not in evidence.shift.sample_stats
    if tuning and is_exact and not {"num_chains", "num_samples"} & set(tuning):
        yield no_effect(tuning, "no intent is in doubt, so the draws are exact and need no NUTS")


def unnamed_guardrail_doubts(stakes: Stakes) -> Iterator[Doubt]:
    if coded(stakes.warnings, "guardrail_unnamed"):
        step = NextStep("log_rows", None, "Give the stored guardrail's limit with --guardrail.")
        yield Doubt("guardrail_unnamed", "a stored guardrail was not judged", next_step=step)
