"""The timing model's committed predictions, which a GPU's run is shown beside."""

import functools
import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from records import Prediction, Predictions, Result

FOLDER = Path(__file__).with_name("predicted")


@functools.cache
def load(device_name: str) -> Mapping[str, Prediction]:
    """By the case's name. It is empty unless a word of the name is a GPU that has predictions."""
    for path in FOLDER.glob("*.json"):
        if path.stem.upper() in device_name.split():
            predictions: Predictions = json.loads(path.read_text())
            return predictions["cases"]
    return {}


def is_current(result: Result) -> bool:
    """Whether the code that was timed is the code that the prediction was made for."""
    return result["predicted"].get("ptx") == result.get("ptx")


def judge(results: Sequence[Result]) -> Iterator[str]:
    """Sums up how far the predictions were from the times."""
    timed = [x for x in results if "ours" in x and "us" in x.get("predicted", {})]
    pairs = [(x["predicted"], x["ours"]["median_us"]) for x in timed if is_current(x)]
    if pairs:
        ratios = [predicted["us"] / measured for predicted, measured in pairs]
        errors = [abs(ratio - 1) for ratio in ratios]
        within = sum(own["low"] <= measured <= own["high"] for own, measured in pairs)
        yield (
            f"The predictions for {len(pairs)} cases err by {statistics.median(errors):.0%} in the "
            f"median and {max(errors):.0%} at most; predicted/measured is "
            f"{statistics.geometric_mean(ratios):.2f} in the geometric mean, and {within} times "
            "lie in their ranges"
        )
    if stale := len(timed) - len(pairs):
        yield f"{stale} predictions, marked *, were made for other PTX and are not judged"
