"""Levels of cost on an MLU: spend more only after the cheaper port has missed."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ....core.findings import ModelFault
from ....core.keys import Recipe
from ....graph.cost import costs_by_layer, sizes_of, total
from ....graph.plan import Pixels, Plan
from ....quantize.checks.verdict import misses, needs_fix
from ....quantize.choices import plain_plan
from ....quantize.evaluation import Evaluator
from ....quantize.improve.climb import climb, finished
from ....quantize.layerwise import ranked
from ....quantize.observe import Seen
from ....quantize.port import make_port
from ....quantize.quantizer import Chosen, calibrate, choose, result_of, with_one_rung
from ....quantize.result import Level, Quantization
from ....quantize.work import Work, timed
from ....tasks.score import Score
from .firstconv import pixels_for
from .imported import imported_plan
from .ladder import MluLadder

# Adding a little is cheap, so a port with nothing added must pass by a clear margin.
SURE_AGREEMENT, SURE_DB = 0.98, 10
WORSE_DB = 1.5  # No output may be further below plain min-max, if another port passes too.


class Budget(NamedTuple):
    name: str
    traffic: float
    int16_work: float = 0
    int16_layers: int = 0  # That many may be wide, even if int16_share of a small model is less.


class Trial(NamedTuple):
    """A level's port, with what it costs and how it scores."""

    name: str
    result: Quantization
    score: Score


def choose_level(work: Work) -> Chosen:
    """The cheapest level that passes; or else plain min-max or the vendor's scales, as asked."""
    pixels = pixels_for(work.original, work.samples, work.recipe)
    if not work.optimizes:
        chosen = with_vendors_scales(work, pixels) if work.vendor_scales else choose(work)
        chosen.result.narrow.pixels = pixels
        chosen.result.bill = make_port(work.original, chosen.result).bill
        return chosen
    ladder, seen = climb(work, partial(MluLadder, has_firstconv=bool(pixels)))
    score_of = Evaluator(work.original, work.judges, work.task)

    def assess(name: str, plan: Plan, wide: dict[str, int]) -> Trial:
        result = result_of(work, replace(plan, pixels=pixels), seen, ladder.rungs)
        result.bits |= wide
        port = make_port(work.original, result)
        result.bill = port.bill
        with timed(work.seconds, "evaluate"):
            result.score = score_of(port)
        return Trial(name, result, result.score)

    with timed(work.seconds, "levels"):
        return Chosen(cheapest(work, ladder, seen, assess), seen, ladder.validation)


def with_vendors_scales(work: Work, pixels: Pixels | None) -> Chosen:
    seen, scales = calibrate(work), {}
    for name, entries in (work.vendor_scales or {}).items():
        scales[name] = {key: x.to(work.device) for key, x in entries.items()}
    plan, findings = imported_plan(work.graph, scales, seen.points)
    chosen = with_one_rung(work, plan, seen, "the vendor's scales")
    chosen.result.findings += [
        found for found in findings if found.code != "firstconv" or not pixels
    ]
    return chosen


def budgets(recipe: Recipe) -> list[Budget]:
    """Each holds the one before it. None exceeds a key that the user has set."""
    most_traffic = math.inf if recipe.extra_traffic is None else recipe.extra_traffic
    has_share = "int16_share" in recipe.model_fields_set
    some_work, most_work = 1 if has_share else 0.15, 1.0
    if recipe.int16_work is not None:
        some_work = most_work = recipe.int16_work
    return [
        Budget("nothing added", 0),
        Budget("adapters", min(0.05, most_traffic)),
        Budget("int16", min(0.05, most_traffic), some_work),
        Budget("more of both", min(0.15, most_traffic), most_work),
        Budget("all that helps", most_traffic, most_work, int16_layers=0 if has_share else 1),
    ]


def wide_layers(work: Work, plan: Plan, budget: Budget) -> dict[str, int]:
    """The worst layers that fit within both caps. Pinned layers count toward those."""
    graph, most_work = work.graph, budget.int16_work
    wide = [name for name, bits in work.pins.items() if bits == 16]
    most = max(int(work.recipe.int16_share * len(graph.layers) + 1e-9), budget.int16_layers)
    if not most_work or len(wide) >= most:
        return {}
    costs = costs_by_layer(graph, sizes_of(graph))
    allowed = most_work * total(costs).multiply_adds
    for layer in sorted(ranked(graph, plan, work.few, work.task), key=lambda layer: layer.rank):
        needed = sum(costs[name].multiply_adds for name in [*wide, layer.name])
        if layer.name not in work.pins and len(wide) < most and needed <= allowed:
            wide.append(layer.name)
    return dict.fromkeys(wide, 16)


def is_sure(score: Score, recipe: Recipe) -> bool:
    if score.own_metric or score.name in ("cosine", "psnr"):
        return score.margin(recipe.tolerance, recipe.min_sqnr_db) >= score.uncertainty
    agreement = 1 if score.agreement is None else score.agreement - score.agreement_error
    return agreement >= SURE_AGREEMENT and worst_db(score) >= recipe.min_sqnr_db + SURE_DB


def worst_db(score: Score) -> float:
    """Of the float outputs that their SQNR judges."""
    judged = (output for output in score.outputs if not output.in_metric and output.changed is None)
    return min((output.sqnr_db for output in judged), default=math.inf)


Assess = Callable[[str, Plan, dict[str, int]], Trial]


def trials(work: Work, ladder: MluLadder, seen: Seen, assess: Assess) -> Iterator[Trial]:
    """Level by level, until one has passed. A level that changes nothing is left out."""
    recipe, last, has_passed = work.recipe, None, False
    for number, budget in enumerate(budgets(recipe)):
        ladder.adapt(budget.traffic)
        plan = finished(ladder, seen)
        with timed(work.seconds, "int16_search"):
            wide = wide_layers(work, plan, budget)
        choices = ladder.best, wide.keys() - work.pins
        if choices != last:
            with suppress(ModelFault):  # The user's metric has no number for it, so it fails.
                trial = assess(budget.name, plan, wide)
                has_passed |= not misses(trial.score, recipe)
                yield trial
        last = choices
        if has_passed and (number or is_sure(trial.score, recipe)):
            return


def least_bad(tried: list[Trial], recipe: Recipe) -> Trial:
    """If none passes: the cheapest that is within a standard error of the best."""
    limits = recipe.tolerance, recipe.min_sqnr_db

    def quality(trial: Trial) -> tuple[float, float]:
        return min(worst_db(trial.score), recipe.min_sqnr_db), trial.score.margin(*limits)

    tried = [trial for trial in tried if not needs_fix(trial.score, recipe)] or tried
    best = max(tried, key=quality)
    least_db, least_margin = quality(best)[0] - 1, quality(best)[1] - best.score.uncertainty
    close = (trial for trial in tried if quality(trial)[0] >= least_db)
    return next((trial for trial in close if quality(trial)[1] >= least_margin), best)


def is_worse(trial: Trial, plain: Trial) -> bool:
    pairs = zip(trial.score.outputs, plain.score.outputs, strict=False)
    return any(ours.sqnr_db < theirs.sqnr_db - WORSE_DB for ours, theirs in pairs)


def cheapest(work: Work, ladder: MluLadder, seen: Seen, assess: Assess) -> Quantization:
    """The port to keep, with a record of all that were tried."""
    recipe = work.recipe
    tried = list(trials(work, ladder, seen, assess))
    tried = tried or [assess("all that helps", finished(ladder, seen), {})]  # It raises the fault.
    lean = [tried[0], *(trial for trial in tried if trial.name == "adapters")][-1]
    passing = [trial for trial in tried if not misses(trial.score, recipe)]
    # The rungs were judged on few samples, and others can show a loss.
    if ladder.best is not ladder.rungs[0]:
        with suppress(ModelFault):  # As in `trials`.
            plan = plain_plan(work.graph, work.arithmetic, seen.points)
            plain = assess("plain min-max", plan, {})
            plain.result.rungs = ladder.rungs[:1]
            tried.insert(0, plain)
            if not misses(plain.score, recipe):
                passing.insert(0, plain)
            passing = [trial for trial in passing if not is_worse(trial, plain)] or passing
    kept = passing[-1] if passing else least_bad(tried, recipe)
    result = kept.result
    for rung in ladder.rungs[len(result.rungs) :]:
        why_not = rung.why_not or "no gain on the evaluation samples"
        result.rungs.append(replace(rung, kept=False, why_not=why_not))
    result.levels = [level_of(trial, recipe, trial is kept) for trial in tried]
    result.lean = None if passing else lean.result.narrow
    return result


def level_of(trial: Trial, recipe: Recipe, kept: bool) -> Level:
    bill, score = trial.result.bill, trial.score
    assert bill
    is_agreement = not score.labelled and score.agreement is not None and score.name != "cosine"
    return Level(
        name=trial.name,
        extra_traffic=bill.extra_traffic,
        int16_work=bill.int16_work,
        metric="agreement" if is_agreement else score.name,
        figure=score.ported,
        uncertainty=score.uncertainty,
        passes=not misses(score, recipe),
        kept=kept,
    )
