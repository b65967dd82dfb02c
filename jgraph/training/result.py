"""What a run reports, and the summary of several runs."""

import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jgraph.training.objective import Row


@dataclass(frozen=True)
class Result:
    """What result.json holds. Scores are those of the best validation epoch; None if no split.

    Of several seeds, the scores, times and bytes are means, and the deviations are over the seeds.
    """

    data: str
    metric: str
    train_score: float | None
    val_score: float | None
    test_score: float | None
    baseline: Row = field(default_factory=dict, kw_only=True)
    """The `val_score` and `test_score` of always answering the commonest class, or the mean."""
    best_epoch: int
    epochs: int
    epoch_seconds: float | None
    """The median since the run last started, without compilation and evaluation."""
    bytes_per_epoch: int | None
    """The mean since then of what graph operations sent from device to device, over all devices."""
    layout: str
    devices: int
    kernels: str
    kernels_by_operation: dict[str, str] = field(default_factory=dict, kw_only=True)
    """What aggregation, attention and the quantiser each ran on."""
    scores: dict[str, Row] = field(default_factory=dict, kw_only=True)
    """For each split, every metric."""
    per_class: dict[str, dict[str, Row]] = field(default_factory=dict, kw_only=True)
    """For `val` and `test`, each class's `precision`, `recall`, `f1` and `support`."""
    deviations: dict[str, Row] = field(default_factory=dict, kw_only=True)
    """Of several seeds or folds, the standard deviation of each of the `scores`."""
    test_deviation: float | None = field(default=None, kw_only=True)
    seed_test_scores: list[float | None] = field(default_factory=list, kw_only=True)


def timings(rows: Sequence[Row], first_epoch: int) -> dict[str, float | None]:
    timed = [row for row in rows if (row["epoch"] or 0) > first_epoch] or rows
    if not timed:
        return {"epoch_seconds": None, "bytes_per_epoch": None}
    return {
        "epoch_seconds": statistics.median(row["seconds"] or 0 for row in timed),
        "bytes_per_epoch": round(statistics.mean(row["bytes"] or 0 for row in timed)),
    }


def repeat(
    noun: str, numbers: Sequence[int], run: Callable[[int], dict[str, Any]], shown: bool
) -> dict[str, Any]:
    """Run each seed or fold, saying which is running and what it scored, and sum them up."""
    results = []
    for place, number in enumerate(numbers, 1):
        name = f"{noun} {number} ({place} of {len(numbers)})"
        if shown:
            print(f"{name}: running", file=sys.stderr)
        results.append(result := run(number))
        if shown:
            print(f"{name}: {in_words(result)}", file=sys.stderr)
    tested = [result["test_score"] for result in results]
    summary = results[-1] | {
        name: _combined([result[name] for result in results], statistics.fmean)
        for name, value in results[-1].items()
        if name not in ("devices", "epochs") and not isinstance(value, str)
    }
    for name in "best_epoch", "bytes_per_epoch":
        summary[name] = round(summary[name] or 0)
    summary |= {
        "epochs": max(result["epochs"] for result in results),
        "deviations": _combined([result["scores"] for result in results], statistics.stdev),
        "test_deviation": _combined(tested, statistics.stdev),
        f"{noun}_test_scores": tested,
    }
    if shown:
        print(f"mean of {len(numbers)} {noun}s: {in_words(summary)}", file=sys.stderr)
    return summary


def in_words(result: Mapping[str, Any]) -> str:
    scores = {"validation": result["val_score"], "test": result["test_score"]}
    known = [f"{split} {score:.4g}" for split, score in scores.items() if score is not None]
    deviation = result.get("test_deviation")
    spread = "" if deviation is None else f" ± {deviation:.2g}"
    usual = (result.get("baseline") or {}).get("test_score")
    beside = "" if usual is None else f" (baseline {usual:.4g})"
    return f"{result['metric']}: {', '.join(known)}{spread}{beside}" if known else "no score"


def _combined(values: Sequence[Any], combine: Callable[[Sequence[float]], float]) -> Any:
    """Entry by entry. A number that a run lacks is None."""
    first = values[0]
    if isinstance(first, dict):
        shared = [name for name in first if all(name in one for one in values)]
        return {name: _combined([one[name] for one in values], combine) for name in shared}
    if isinstance(first, list):
        return [_combined(each, combine) for each in zip(*values, strict=False)]
    if isinstance(first, str):
        return first
    return combine(values) if all(isinstance(one, int | float) for one in values) else None
