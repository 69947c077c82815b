"""Searches the `TUNE` values of the most promising sources, with Optuna."""

import itertools
import math
import random
from collections.abc import Callable, Mapping, Sequence

import optuna

from archive.records import Entry, Trial
from kernelgrove.kernel import Value
from search_service.emitters.emitter import Context, Room

FAMILIES = 12
QUOTAS = ((1.0, 32), (1.15, 16), (1.6, 8))
"""While a model is at work: a source within this factor of the best gets this many variants."""
SHARE_BESIDE_A_MODEL = 0.75
RANDOM_TRIALS = 6
ENUMERATED = 12
"""A space this small is tried whole, in random order."""

optuna.logging.set_verbosity(optuna.logging.ERROR)


def suggest(
    space: Mapping[str, Sequence[Value]], trials: Sequence[Trial], rng: random.Random
) -> dict[str, Value] | None:
    """Values that no trial has had, or None if there are none left."""
    # Choices are positions in their lists, so that neighbouring sizes are near each other for the sampler.
    choices = {
        name: options if any(isinstance(o, str) for o in options) else sorted(options)
        for name, options in space.items()
    }
    positions = {
        trial.id: tuple(options.index(trial.values[name]) for name, options in choices.items())
        for trial in trials
        if all(trial.values.get(name) in options for name, options in choices.items())
    }
    tried, size = set(positions.values()), math.prod(map(len, choices.values()))
    if len(tried) >= size:
        return None

    def values(position: Sequence[int]) -> dict[str, Value]:
        return {name: options[index] for (name, options), index in zip(choices.items(), position, strict=True)}

    judged = {positions[trial.id]: trial.time_ms for trial in trials if trial.judged and trial.id in positions}
    times = {position: time_ms for position, time_ms in judged.items() if time_ms}
    if size > ENUMERATED and times:
        candidates = _neighbours(min(times, key=times.__getitem__), [len(options) for options in choices.values()], rng)
        if len(judged) >= RANDOM_TRIALS and rng.random() < 0.6:
            worst = 2 * max(times.values())
            candidates = _sampled(choices, {p: time_ms or worst for p, time_ms in judged.items()}, rng) + candidates
        if fresh := next((position for position in candidates if position not in tried), None):
            return values(fresh)
    if size <= 4 * len(tried) + ENUMERATED:
        everything = itertools.product(*(range(len(options)) for options in choices.values()))
        return values(rng.choice([position for position in everything if position not in tried]))
    while (position := tuple(rng.randrange(len(options)) for options in choices.values())) in tried:
        pass
    return values(position)


def _neighbours(best: tuple[int, ...], lengths: Sequence[int], rng: random.Random) -> list[tuple[int, ...]]:
    """One step along one axis. The author's own guess is usually near the best, so the search begins there."""
    moves = [(axis, best[axis] + step) for axis in range(len(best)) for step in (-1, 1)]
    rng.shuffle(moves)
    return [(*best[:axis], index, *best[axis + 1 :]) for axis, index in moves if 0 <= index < lengths[axis]]


def _sampled(
    choices: Mapping[str, Sequence[Value]], times: Mapping[tuple[int, ...], float], rng: random.Random
) -> list[tuple[int, ...]]:
    """The study is rebuilt from the archive's rows each time, so a resumed search has lost nothing."""
    distributions: dict[str, optuna.distributions.BaseDistribution] = {
        name: optuna.distributions.IntDistribution(0, len(options) - 1) for name, options in choices.items()
    }
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=rng.getrandbits(31))
    )
    for position, time_ms in times.items():
        params = dict(zip(choices, position, strict=True))
        study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=math.log(time_ms)))
    return [tuple(params[name] for name in choices) for params in (study.ask(distributions).params for _ in range(2))]


def priority(time_ms: float, best_ms: float, tried: int, beside_a_model: bool) -> float | None:
    """Lower goes first; None is no more for now. Trials go to fast sources, but not all to the fastest."""
    quota = next((count for factor, count in QUOTAS if time_ms <= factor * best_ms), 0)
    return None if beside_a_model and tried >= quota else (tried + 1) * (time_ms / best_ms) ** 4


class Tuner:
    promised = 0

    def __init__(self, context: Context, model_at_work: Callable[[], bool]) -> None:
        self._context, self._model_at_work = context, model_at_work
        self._exhausted: set[str] = set()
        self._known: dict[int, Entry] = {}
        """Entries keep what they have parsed."""

    def step(self, room: Room) -> None:
        context, archive, beside_a_model = self._context, self._context.archive, self._model_at_work()
        wanted = min(room.runners, room.evaluations)
        if beside_a_model:
            wanted = min(wanted, int(SHARE_BESIDE_A_MODEL * context.spec.budget.evals) - archive.count("tuner"))
        if wanted <= 0 or context.compiling_baselines or not (bests := archive.family_bests(FAMILIES)):
            return
        self._known = {entry.id: self._known.get(entry.id, entry) for entry in bests}
        tunable = [
            entry for entry in self._known.values() if entry.kernel.tune and entry.kernel.family not in self._exhausted
        ]
        trials = {entry.id: archive.trials(entry.kernel.family) for entry in tunable}
        while wanted > 0:
            ranks = [(priority(e.time_ms, bests[0].time_ms, len(trials[e.id]), beside_a_model), e.id) for e in tunable]
            if not (open_ranks := [(rank, entry_id) for rank, entry_id in ranks if rank is not None]):
                return
            parent = self._known[min(open_ranks)[1]]
            family, tried = parent.kernel.family, trials[parent.id]
            if (values := suggest(parent.kernel.tune, tried, context.random("tune", family, len(tried)))) is None:
                self._exhausted.add(family)
                tunable.remove(parent)
                continue
            entry, new = archive.add(parent.kernel.variant(values), "tuner", parent.id)
            tried.append(Trial(id=-len(tried), values=values, judged=False, time_ms=None))
            if new:
                context.submit(entry)
                wanted -= 1
