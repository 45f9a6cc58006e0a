"""Why a closing left an update out, or failed. Replay compares the codes, never the messages."""

MESSAGES = {
    "twin": "its update is closer to another member's than separate rows and noise allow",
    "far": "its update is far from all the others",
    "opposes": "its updates pull against what the job has learned",
    "hides": "its updates take the flag off rows that the others' rows call fraud",
    "reference": "its updates raise the loss on the reference rows",
    "together": "its updates leave the others' in step with another member's",
    "long": "it is at least twice the median length",
    "outlying": "others are nearer to their neighbours than it is",
    "invalid-answer": "its answer to this step of the secure sum is not valid",
    "too-few-answers": "too few valid answers came",
    "bad-shares": "a member's shares do not give the secret that it committed to",
    "bad-sum": "the sum is longer than honest updates can make it",
}


def describe_reason(code: str) -> str:
    """A rule from another package may give a sentence as its code."""
    return MESSAGES.get(code, code)
