import numpy as np
import pandas as pd

from fedbus.tensors import Array

MEASURES = {"binary": "average precision", "multiclass": "accuracy", "regression": "R²"}


def quality(task: str, labels: Array, scores: Array) -> float | None:
    """By the task's measure, for which 1 is perfect. None where the labels do not vary."""
    if task == "binary":
        return average_precision(labels, scores)
    if not len(labels):
        return None
    if task == "multiclass":
        return float(np.mean(labels.argmax(axis=1) == scores.argmax(axis=1)))
    return float(1 - np.mean((labels - scores) ** 2) / labels.var()) if np.ptp(labels) else None


def average_precision(labels: Array, scores: Array) -> float | None:
    """The mean, over positive rows, of the precision at that row's score. None with one class."""
    positives = np.sort(scores[labels == 1])
    if len(positives) in (0, len(scores)):
        return None
    caught = len(positives) - np.searchsorted(positives, positives)
    flagged = len(scores) - np.searchsorted(np.sort(scores), positives)
    return float(np.mean(caught / flagged))


def area_under_roc(labels: Array, scores: Array) -> float | None:
    """How often a positive row outscores a negative one, with ties as halves."""
    positives, negatives = scores[labels == 1], np.sort(scores[labels != 1])
    if not (len(positives) and len(negatives)):
        return None
    beaten = np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, "right")
    return float(beaten.mean() / len(negatives) / 2)


def by_threshold(labels: Array, scores: Array) -> pd.DataFrame:
    """What flagging every row at or above each threshold would find."""
    thresholds = np.arange(1, 100) / 100
    flagged, caught = (
        len(some) - np.searchsorted(np.sort(some), thresholds)
        for some in (scores, scores[labels == 1])
    )
    table = pd.DataFrame({"threshold": thresholds, "flagged": flagged, "caught": caught})
    return table.assign(
        precision=table["caught"] / table["flagged"], recall=table["caught"] / labels.sum()
    )
