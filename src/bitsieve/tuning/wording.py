"""The report's sentences, shared by the terminal, the page and the JSON."""

import math

from bitsieve.plan import Plan
from bitsieve.tuning import frontier
from bitsieve.tuning.choice import Choice, Holdout, overruns, rules_broken
from bitsieve.tuning.dataset import Dataset
from bitsieve.tuning.goal import Goal
from bitsieve.tuning.trial import Scorer, Trial
from bitsieve.units import format_bytes, format_milliseconds

ENOUGH_QUERIES = 200
FAR_PROJECTION = 20  # times the rows that were tuned


def percent(share: float) -> str:
    """Rounded down, so that a setting that misses 99% is never shown as 99.0%."""
    return f"{math.floor(share * 1000 + 1e-6) / 10:.1f}%"


def target(retain: float) -> str:
    return f"{retain * 100:g}%"


def encoding_name(plan: Plan) -> str:
    """Everything about a code except its size."""
    parts = [
        f"{plan.bits}-bit {plan.encoding}" if plan.bits else plan.encoding,
        plan.center and "centred",
        plan.rotate and ("learned rotation" if plan.rotate == "learned" else "rotated"),
        plan.rescore != "float32" and f"{plan.rescore or 'no'} rows stored",
        plan.partitions not in ("auto", 0) and f"{plan.partitions:,} partitions",
        plan.probes and f"{plan.probes:,} probes",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def size_name(plan: Plan) -> str:
    parts = [plan.dims and f"{plan.dims} dims", plan.code_bytes and f"{plan.code_bytes} B"]
    return " in ".join(part for part in parts if isinstance(part, str)) or "all dims"


def setting_name(trial: Trial) -> str:
    plan, shortlist = trial.run.plan, trial.run.shortlist
    depth = f"rescoring {shortlist:,}" if shortlist else "no rescoring"
    depth = f"recall target {plan.recall:g}" if plan.recall else depth
    return f"{encoding_name(plan)}, {size_name(plan)}, {depth}"


def _budget_texts(trial: Trial, goal: Goal) -> dict[str, str]:
    return {
        "memory": f"needs {format_bytes(trial.ram_bytes)} of RAM, over the memory budget of "
        f"{format_bytes(goal.memory_bytes or 0)}",
        "latency": f"takes {format_milliseconds(trial.p95_ms)} at p95, over the latency budget of "
        f"{format_milliseconds(goal.latency_ms or 0)}",
        "shortlist": f"reads more than {goal.max_shortlist:,} rows from disk a query",
        "lossy": "does not keep the original vectors",
    }


def reasons(choice: Choice, trial: Trial) -> list[str]:
    """Why a setting does not clear; empty if it does."""
    goal = choice.goal
    texts = {
        "quality": f"keeps {percent(trial.share)}, under the {target(goal.retain)} target",
        "luck": f"keeps {percent(trial.share)}, but only {percent(choice.floor(trial))} allowing for luck",
        **_budget_texts(trial, goal),
        "skipped": "was not built, since a setting of about its size had failed",
    }
    if built := choice.built.get(trial):
        faults = [*overruns(built, goal), *rules_broken(built, goal)]
        words = [_budget_texts(built, goal)[fault] for fault in faults]
        if not choice.keeps_quality(trial, built):
            words.append(f"can be trusted with only {percent(choice.built_floor(trial, built))}")
        texts["built"] = f"does not hold once built, where it {' and '.join(words)}"
    return [texts[failure] for failure in choice.failures(trial)]


def headline(choice: Choice, measure: str) -> str:
    goal, chosen, baseline = choice.goal, choice.chosen, choice.baseline
    if chosen is None:
        return f"No setting keeps {target(goal.retain)} of {measure} within the budgets."
    chosen = choice.built.get(chosen, chosen)
    ram = f"{format_bytes(chosen.ram_bytes)} of RAM for {goal.rows:,} rows"
    if chosen is baseline:
        return (
            f"Stay with exact float32 search, in {ram}: nothing cheaper is shown to keep "
            f"{target(goal.retain)} of {measure} within the budgets."
        )
    factor = baseline.ram_bytes / chosen.ram_bytes
    saving = f", {factor:.{0 if factor >= 10 else 1}f}x less than float32" if factor > 1.05 else ""
    return f"Use {setting_name(chosen)}: it keeps {percent(chosen.share)} of {measure} in {ram}{saving}."


def explanation(choice: Choice, holdout: Holdout | None) -> list[str]:
    """Why the recommendation can be trusted or, if there is none, what comes closest."""
    goal, chosen = choice.goal, choice.chosen
    if chosen is None:
        return _nothing_clears(choice)
    lines = []
    if built := choice.built.get(chosen):
        lines.append(
            f"This plan was built and searched: recall {percent(built.recall)}, "
            f"{built.run.shortlist:,} rows rescored on average, "
            f"{format_milliseconds(built.p95_ms)} at p95. It comes from the setting "
            f'"{setting_name(chosen)}", which keeps {percent(chosen.share)}.'
        )
    if chosen is not choice.baseline:
        low, high = (built or chosen).interval
        floor = choice.built_floor(chosen, built) if built else choice.floor(chosen)
        lines.append(
            f"The 95% interval is {percent(low)} to {percent(high)}. Allowing for luck among the settings "
            f"tried, it can be trusted with {percent(floor)}; the target is "
            f"{target(goal.retain)}."
        )
    cheaper = [trial for trial in choice.allowed if trial.ram_bytes < chosen.ram_bytes]
    if lucky := [trial for trial in cheaper if choice.failures(trial) == ["luck"]]:
        lines.append(
            f"Smaller settings ({len(lucky)}, from {format_bytes(lucky[0].ram_bytes)}) reach the target on "
            "average, but not by enough to rule out luck. More queries could confirm one."
        )
    if failed := [trial for trial in cheaper if choice.failures(trial) == ["built"]]:
        lines.append(
            f"The smaller {setting_name(failed[0])} passed the sweep, but {reasons(choice, failed[0])[0]}."
        )
    if holdout:
        lines.append(
            f"Repeated on {holdout.draws} resamples of the queries, the choice kept {percent(holdout.share)} "
            f"on the queries left out, and reached the target in {holdout.held:.0%} of them (without the "
            f"guard against luck: {percent(holdout.unguarded_share)}, in {holdout.unguarded_held:.0%})."
        )
    if (plan := choice.plan_for(chosen)).recall:
        lines.append(
            f"The plan has a recall target ({plan.recall:g}) in place of a fixed "
            "shortlist, so the index searches deeper as the corpus grows."
        )
    return lines


def _nothing_clears(choice: Choice) -> list[str]:
    goal, lines = choice.goal, []
    smallest, fastest = choice.allowed[0], min(choice.allowed, key=lambda trial: trial.p95_ms)
    if "memory" in choice.failures(smallest):
        lines.append(
            f"Nothing fits in memory: the smallest setting needs {format_bytes(smallest.ram_bytes)}."
        )
    if "latency" in choice.failures(fastest):
        lines.append(
            f"Nothing is fast enough: the fastest takes {format_milliseconds(fastest.p95_ms)} at p95."
        )
    for trial in choice.near_misses():
        failures = choice.failures(trial)
        lead = "within the budgets" if {"quality", "luck"} & set(failures) else "that keeps the quality"
        lines.append(
            f"The closest {lead} is {setting_name(trial)}. It {' and '.join(reasons(choice, trial))}."
        )
    ways = {"shortlist": f"A max_shortlist above {goal.max_shortlist:,}", "lossy": "allow_lossy"}
    for rule, way in ways.items():
        if barred := [trial for trial in choice.trials if choice.failures(trial) == [rule]]:
            lines.append(f"{way} would admit {setting_name(barred[0])}, which clears every budget.")
    return lines


def cautions(scorer: Scorer, dataset: Dataset, trials: list[Trial]) -> list[str]:
    """What limits the evidence."""
    judgments, goal, lines = scorer.judgments, scorer.goal, []
    if dataset.synthetic:
        lines.append("The vectors and judgments are synthetic. Tune on your own before relying on a figure.")
    if judgments is None:
        lines.append(
            f"There are no judgments, so {scorer.measure} against exact search decides. That is the stricter "
            "measure: with judged queries a smaller setting often passes."
        )
    else:
        left_out = {
            "Queries without judgments, which count only towards recall": judgments.unjudged_queries,
            "Judged queries without a vector, which are left out": judgments.missing_queries,
            "Relevant documents without a vector, which every setting misses": judgments.missing_documents,
        }
        lines += [f"{what}: {count:,}." for what, count in left_out.items() if count]
    if len(scorer.queries) < ENOUGH_QUERIES:
        lines.append(
            f"Too few {'judged ' if judgments else ''}queries ({len(scorer.queries)}) to tell close settings "
            f"apart, so the choice errs on the large side. {ENOUGH_QUERIES} to 500 is the usual advice."
        )
    if dataset.swept_rows and dataset.swept_rows < len(dataset.ids):
        lines.append(
            f"Settings were screened on {dataset.swept_rows:,} rows: the queries' nearest neighbours and a "
            "uniform sample. That flatters them, so each that led was measured again on all rows."
        )
    if not all(trial.run.timed_as_built for trial in trials):
        lines.append(
            "The settings' latencies are those of a scan. An index of this size is partitioned, so only the "
            "plan as built is held to the latency budget."
        )
    if goal.rows != len(dataset.ids):
        lines.append(
            f"RAM and disk are projected to {goal.rows:,} rows. Quality and latency are as measured on "
            f"{len(dataset.ids):,}."
        )
    if goal.rows > FAR_PROJECTION * len(dataset.ids):
        lines.append(
            "Among so many more rows a small code must rescore far more of them to reach its recall target, "
            "and may not reach it. Tune on all the rows you have, and check with `bitsieve eval`."
        )
    return lines


def disagreements(choice: Choice, scorer: Scorer) -> list[str]:
    """Where recall against exact search and nDCG tell different stories."""
    if scorer.judgments is None:
        return []
    lines, measure = [], scorer.measure
    if trial := frontier.underrated(choice.trials, choice.goal.retain):
        lines.append(
            f"Recall undersells {setting_name(trial)}: it returns only {percent(trial.recall)} of the exact "
            f"results, yet keeps {percent(trial.share)} of {measure}."
        )
    if pair := frontier.lookalikes(choice.trials):
        better, worse = (
            f"{percent(t.share)} for {setting_name(t)} (recall {percent(t.recall)})" for t in pair
        )
        lines.append(
            f"Similar recall can hide different quality. The share of {measure} is {better}, but {worse}."
        )
    return lines
