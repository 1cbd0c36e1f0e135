"""How good a model is, in a few plain sentences."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shardline.dataset import Dataset
from shardline.errors import plural
from shardline.model import tasks
from shardline.model.evaluation.outcome import Outcome
from shardline.model.evaluation.split_reader import SplitReader
from shardline.model.networks import weights
from shardline.model.serving.card import Card
from shardline.tasks import METRICS

_FEW_EXAMPLES, _FEW_IDENTITIES = 50, 10
# Shares of the way from guessing to a perfect score.
_BARELY, _NEARLY_ALL = 0.1, 0.95
# A model overfits when its loss on val is this many times that on train.
_OVERFIT = 2
_MOST_CLASSES_NAMED = 5
_USUAL_SIDE, _USUAL_EPOCHS = 224, 8


def of_guessing(
    split: SplitReader, predicted: Any, rows: np.ndarray, own: Outcome
) -> dict[str, float]:
    """The best that each metric gets without a look at the examples."""
    ways = split.task.guesses(split.truth(), rows, predicted)
    figures = [
        split.outcome(way, own.max_distance, own.min_confidence, rows).figures() for way in ways
    ]
    best = {}
    for name in figures[0]:
        if values := [value for f in figures if (value := f.get(name)) is not None]:
            best[name] = (min if METRICS[name].lower_is_better else max)(values)
    return best


def headline(results: Sequence[dict[str, Any]], dataset: Dataset) -> str | None:
    """The metric to lead with: the first that suits the labels and that every result gives."""
    leading = [n for n in results[0].get("leading", ()) if all(r["leading"] for r in results)]
    for name in (*leading, *dataset.manifest.headlines):
        if all(name in r["guessing"] and r.get(name) is not None for r in results):
            return name
    return None


def sentences(
    results: Sequence[dict[str, Any]], cards: Sequence[Card], dataset: Dataset, split: str
) -> list[str]:
    """From the metrics of one model, or of each fold's. The last sentence says what to change."""
    if not (name := headline(results, dataset)):
        return [f"{split} has too few labels to score the model. Add examples."]
    score = float(np.mean([result[name] for result in results]))
    guess = float(np.mean([result["guessing"][name] for result in results]))
    gain = _gain(name, score, guess)
    earlier = [result.get("previous", {}).get(name) for result in results]
    previous = "" if None in earlier else f" and the previous model {np.mean(earlier):.3g}"
    first = (
        f"On {split}, {name} is {score:.3g}, where guessing gets {guess:.3g}{previous} "
        f"({name} is {METRICS[name].meaning})."
    )
    low, high = results[0].get("intervals", {}).get(name, (score, score))
    is_luck = len(results) == 1 and low < guess < high
    problems = list(_problems(results, cards, dataset, gain, is_luck=is_luck))
    advice = next((a for _, a in problems if a), None) or _usual_advice(gain)
    return [first, *(problem for problem, _ in problems if problem), advice]


def is_like_guessing(name: str, score: float, guess: float) -> bool:
    return _gain(name, score, guess) < _BARELY


def _gain(name: str, score: float, guess: float) -> float:
    """The share of the way from guessing to a perfect score."""
    perfect = 0 if METRICS[name].lower_is_better else 1
    return (score - guess) / (perfect - guess) if guess != perfect else 0


def _problems(
    results: Sequence[dict[str, Any]],
    cards: Sequence[Card],
    dataset: Dataset,
    gain: float,
    *,
    is_luck: bool,
) -> Iterator[tuple[str, str]]:
    """What is wrong and its cure, where there is one, the most pressing first.

    `is_luck` says that the score of guessing lies within the model's interval.
    """

    def cure(change: str) -> str:
        return f"The change most likely to help: {change}."

    is_from_scratch = cards[0].network in tasks.named(dataset.manifest.task).networks.from_scratch
    if gain < _NEARLY_ALL and is_from_scratch and weights.suit(dataset):
        yield (
            "The network learnt from scratch, which takes many thousands of photos.",
            cure("start from pretrained weights, with --network auto and a way to download them"),
        )
    if gain < _NEARLY_ALL and _was_still_improving(cards[0]):
        yield "", cure("raise --epochs, as it was still improving")
    if gain < _NEARLY_ALL and (options := _shortcuts(cards[0], dataset)):
        yield "", cure(f"train again without {' and '.join(options)}")
    if gain < _BARELY:
        yield (
            "The model is little or no better than guessing.",
            cure("check that the labels are right, and that they can be told from the examples"),
        )
    elif is_luck:
        yield "Its lead over guessing could be luck.", ""
    if missed := _never_found(results):
        more = len(missed) - _MOST_CLASSES_NAMED
        names = ", ".join(missed[:_MOST_CLASSES_NAMED]) + (f" and {more} more" if more > 0 else "")
        yield f"It never finds {names}.", cure(f"add examples of {missed[0]}")
    examples, identities = (sum(r[n] for r in results) for n in ("examples", "identities"))
    if examples < _FEW_EXAMPLES or identities < _FEW_IDENTITIES:
        of = f" of {plural(identities, 'identity')}" if identities < examples else ""
        folds = "" if dataset.manifest.folds else ", or build with --folds 5 to score on all"
        yield (
            f"With only {plural(examples, 'example')}{of} to score on, the true figure may be far "
            "from this one.",
            cure(f"add examples{folds}"),
        )
    kept = [card.history[card.best_epoch - 1] for card in cards]
    on_train, on_val = (np.mean([epoch[n] or 0 for epoch in kept]) for n in ("loss", "val_loss"))
    # The loss on a tile cannot be compared with that on a whole image.
    if gain < _NEARLY_ALL and not cards[0].design.tile and on_val > _OVERFIT * on_train > 0:
        yield (
            f"It overfits: its loss is {on_train:.2g} on train and {on_val:.2g} on val.",
            cure("add examples that differ from those in train"),
        )


def _never_found(results: Sequence[dict[str, Any]]) -> list[str]:
    """Classes that have labels here and a recall of 0. A row's first figure is its count."""
    is_found: dict[str, bool] = {}
    for result in results:
        for name, figures in result["per_class"].items():
            if "recall" in figures and next(iter(figures.values())):
                is_found[name] = is_found.get(name, False) or figures["recall"] > 0
    return [name for name, found in is_found.items() if not found]


def _was_still_improving(card: Card) -> bool:
    losses = [epoch["val_loss"] or 0 for epoch in card.history]
    return card.best_epoch == len(losses) and (len(losses) == 1 or losses[-1] < 0.95 * losses[-2])


def _shortcuts(card: Card, dataset: Dataset) -> list[str]:
    """The options that made its training smaller than usual."""
    settings, info = card.spec["train"], dataset.manifest.images
    side = min(_USUAL_SIDE, max(info.height, info.width)) if info else 0
    usual = {
        "--input-size": (settings["input_size"], side),
        "--epochs": (settings["epochs"], _USUAL_EPOCHS),
    }
    return [option for option, (given, least) in usual.items() if given and given < least]


def _usual_advice(gain: float) -> str:
    if gain >= _NEARLY_ALL:
        return "There is little left to gain here. Try it on examples from where it will be used."
    return "The change most likely to help: correct wrong labels, then add more examples."
