"""Nothing is recommended until it has been built on all rows and has cleared the budgets there."""

from dataclasses import replace

from bitsieve.plan import Plan
from bitsieve.tuning import grid
from bitsieve.tuning.bench import Bench
from bitsieve.tuning.choice import Choice, overruns
from bitsieve.tuning.trial import HIGHEST_RECALL_TARGET, Scorer, Trial

_NEXT_SIZE = 1.4  # after a slow build fails, the next is of a setting with this many times the RAM


def _code(trial: Trial) -> Plan:
    return replace(trial.run.plan, shortlist=None)


def settle(choice: Choice, bench: Bench, scorer: Scorer) -> Choice:
    """Put the leading setting to a harder test, and choose again, until the leader has passed them all."""
    trials = [trial for trial in choice.trials if trial is not choice.baseline]
    built: dict[Trial, Trial] = {}
    skipped: set[Trial] = set()
    while (leader := choice.chosen) and leader is not choice.baseline and leader not in built:
        if leader.run.screened:
            code = replace(_code(leader), rescore="float32")
            trials = [trial for trial in trials if replace(_code(trial), rescore="float32") != code]
            trials += map(scorer.score, bench.on_all_rows(code, grid.depths(choice.goal)))
        else:
            built[leader] = result = _build(leader, choice, bench, scorer)
            if not choice.holds(leader, result):
                clear = [trial for trial in trials if not choice.failures(trial)]
                built |= {trial: result for trial in clear if _code(trial) == _code(leader)}
                reach = _NEXT_SIZE * leader.ram_bytes if bench.screening else 0
                skipped |= {trial for trial in clear if trial.ram_bytes < reach and trial not in built}
        choice = Choice(trials, choice.baseline, choice.goal, built, skipped)
    return choice


def _build(leader: Trial, choice: Choice, bench: Bench, scorer: Scorer) -> Trial:
    plan = leader.plan_to_build() if choice.goal.max_shortlist >= choice.goal.k else leader.run.plan
    if plan.recall is not None and not bench.partitioned(plan, bench.corpus.table.rows):
        # A short shortlist loses the last results, but a list that is not probed loses the best as often.
        # This build cannot show that, so the target has to be safe for a corpus that grows into lists.
        plan = replace(plan, recall=min(max(plan.recall, choice.goal.retain), HIGHEST_RECALL_TARGET))
    result = _lowest_target(plan, leader, choice, bench, scorer)
    if [*overruns(result, choice.goal)] == ["latency"] and bench.partitioned(plan, bench.corpus.table.rows):
        spilled = _lowest_target(replace(plan, spill=None), leader, choice, bench, scorer)
        return spilled if choice.holds(leader, spilled) else result
    return result


def _lowest_target(plan: Plan, leader: Trial, choice: Choice, bench: Bench, scorer: Scorer) -> Trial:
    """The engine calibrates on rows, and real queries can be harder: raise the target until quality holds."""
    index = bench.build(plan)
    while True:
        result = scorer.score(bench.built_run(plan, index))
        if plan.recall in (None, HIGHEST_RECALL_TARGET) or choice.keeps_quality(leader, result):
            return result
        plan = replace(plan, recall=min(round((1 + (plan.recall or 0)) / 2, 3), HIGHEST_RECALL_TARGET))
