"""The choice: walk up from the cheapest setting and take the first that clears every budget."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from bitsieve.plan import Plan
from bitsieve.tuning.goal import Goal
from bitsieve.tuning.intervals import Z_INTERVAL, guard_multiplier, paired_share
from bitsieve.tuning.trial import Trial

DRAWS = 200
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Holdout:
    """The choice repeated on resampled queries, and each time scored on the queries that were not drawn."""

    draws: int
    share: float  # the mean on the unseen queries
    held: float  # how often the unseen queries reached the target
    unguarded_share: float  # the same two for the first setting whose average passes
    unguarded_held: float


def rules_broken(trial: Trial, goal: Goal) -> list[str]:
    """Why a setting is only shown, and never recommended."""
    broken = {
        "shortlist": trial.run.shortlist > goal.max_shortlist,
        "lossy": trial.run.plan.rescore != "float32" and not goal.allow_lossy,
    }
    return [name for name, is_broken in broken.items() if is_broken]


def overruns(trial: Trial, goal: Goal) -> dict[str, float]:
    """The resource budgets that a setting exceeds, and by what factor."""
    latency = goal.latency_ms if trial.run.timed_as_built else None
    budgets = {"memory": (trial.ram_bytes, goal.memory_bytes), "latency": (trial.p95_ms, latency)}
    return {name: used / limit for name, (used, limit) in budgets.items() if limit and used > limit}


def _lower_bound(share: np.ndarray, error: np.ndarray, contenders: np.ndarray) -> np.ndarray:
    # A lead over exact search is itself luck, so it may not pay for the margin.
    return (share.clip(max=1) - guard_multiplier(contenders) * error).clip(min=0)


def _contenders(share: np.ndarray, error: np.ndarray, affordable: np.ndarray, retain: float) -> np.ndarray:
    return (affordable & (share + Z_INTERVAL * error >= retain)).cumsum(axis=-1)


def _floors(share: np.ndarray, error: np.ndarray, affordable: np.ndarray, retain: float) -> np.ndarray:
    """The share that each setting is trusted to keep. The last axis is the walk, cheapest first.

    Every setting passed on the way that was within reach of the target was another chance to be lucky, so it
    widens the margin of those after it. Hopeless settings do not: a larger sweep should not cost more RAM.
    """
    return _lower_bound(share, error, _contenders(share, error, affordable, retain))


class Choice:
    """`built` has the results of the settings that were really built; `skipped` ones were passed over."""

    def __init__(
        self,
        trials: Iterable[Trial],
        baseline: Trial,
        goal: Goal,
        built: Mapping[Trial, Trial] | None = None,
        skipped: Collection[Trial] = (),
    ) -> None:
        self.goal, self.baseline, self.built, self._skipped = goal, baseline, built or {}, skipped
        self.trials = sorted(
            [*trials, baseline], key=lambda t: (t.ram_bytes, t.p50_ms, t.run.shortlist, t.disk_bytes)
        )
        self.allowed = [trial for trial in self.trials if not rules_broken(trial, goal)]
        self._affordable = np.array([not (rules_broken(t, goal) or overruns(t, goal)) for t in self.trials])
        share, error = np.array([(trial.share, trial.error) for trial in self.trials]).T
        contenders = _contenders(share, error, self._affordable, goal.retain)
        self._contenders = dict(zip(self.trials, contenders))
        self._floor = dict(zip(self.trials, _lower_bound(share, error, contenders).tolist()))
        self.chosen = next((trial for trial in self.allowed if not self.failures(trial)), None)

    def floor(self, trial: Trial) -> float:
        """The guarded share. A setting tried after the sweep gets the widest margin."""
        if trial in self._floor:
            return self._floor[trial]
        return float(_lower_bound(np.array(trial.share), np.array(trial.error), np.array(len(self.trials))))

    def built_floor(self, trial: Trial, built: Trial) -> float:
        """The guarded share of a setting's build, which keeps the setting's place in the walk."""
        return float(_lower_bound(*map(np.array, (built.share, built.error, self._contenders[trial]))))

    def keeps_quality(self, trial: Trial, built: Trial) -> bool:
        return self.built_floor(trial, built) >= self.goal.retain - _ROUNDING

    def holds(self, trial: Trial, built: Trial) -> bool:
        within = not (overruns(built, self.goal) or rules_broken(built, self.goal))
        return within and self.keeps_quality(trial, built)

    def plan_for(self, trial: Trial) -> Plan:
        return self.built[trial].run.plan if trial in self.built else trial.plan_to_build()

    def failures(self, trial: Trial) -> list[str]:
        """Why a setting does not clear. docs/tuning.md lists the values."""
        needed = self.goal.retain - _ROUNDING
        quality = ["quality"] if trial.share < needed else ["luck"] if self.floor(trial) < needed else []
        failed = trial in self.built and not self.holds(trial, self.built[trial])
        later = ["built"] if failed else ["skipped"] if trial in self._skipped else []
        return [*quality, *overruns(trial, self.goal), *rules_broken(trial, self.goal), *later]

    def near_misses(self) -> list[Trial]:
        """When nothing clears: the best quality within the budgets, and the least overrun at the quality."""
        if self.built:
            return [
                min(self.built, key=lambda t: max(overruns(self.built[t], self.goal).values(), default=1))
            ]
        within = [trial for trial in self.allowed if not overruns(trial, self.goal)]
        good = [trial for trial in self.allowed if not {"quality", "luck"} & set(self.failures(trial))]
        best = max(within, key=self.floor, default=None)
        least = min(good, key=lambda t: max(overruns(t, self.goal).values(), default=1), default=None)
        return [trial for trial in (best, least) if trial]

    def holdout(self) -> Holdout | None:
        """None when too few draws find a setting to say anything."""
        scores = np.array([trial.scores for trial in self.trials])
        changed = np.array([trial.changed for trial in self.trials])
        size, needed = scores.shape[1], self.goal.retain - _ROUNDING
        counts = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), DRAWS).astype(float)
        share, error = paired_share(scores, self.baseline.scores, changed, counts)
        unseen, _ = paired_share(scores, self.baseline.scores, changed, (counts == 0).astype(float))
        guarded = self._affordable & (_floors(share, error, self._affordable, self.goal.retain) >= needed)
        usable = guarded.any(axis=1) & ((counts == 0) @ self.baseline.scores > 0)
        if usable.sum() < DRAWS // 10:
            return None

        def outcome(passes: np.ndarray) -> tuple[float, float]:
            kept = unseen[np.arange(DRAWS), passes.argmax(axis=1)][usable]
            return float(kept.mean()), float((kept >= needed).mean())

        return Holdout(int(usable.sum()), *outcome(guarded), *outcome(self._affordable & (share >= needed)))
