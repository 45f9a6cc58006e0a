"""Which of a closing's fields an earlier release computed differently, so that replay cannot."""

from collections.abc import Mapping

from fedbus.methods import method_class
from fedbus.methods.fedavg import FedAvg
from fedbus_schemas.events import JobAdmitted, RoundOpened, UpdateJudged

ARITHMETIC_REVISION = 2  # Raise it with each change to what replay compares, and list that below.
EARLIER_ARITHMETIC = "fedbus 0.1.0 computed it differently, and only that release can repeat it"

_FROM_PROBES = frozenset({"readings", "reference_loss", "memory"})
_FROM_SCREENING = frozenset({"dropped", "weights", "weight_capped_participants", "memory"})
_FROM_AGGREGATE = frozenset({"model", "direction", "aggregated_update_norm"})


def list_revised_fields(
    job: JobAdmitted, opening: RoundOpened, verdicts: Mapping[str, UpdateJudged]
) -> frozenset[str]:
    if job.arithmetic >= ARITHMETIC_REVISION:
        return frozenset()
    if opening.kind == "probe" and issubclass(method_class(job.plan), FedAvg):
        return _FROM_PROBES  # They were partly in float32.
    findings = (finding for verdict in verdicts.values() for finding in verdict.findings)
    is_capped = any(finding.check in ("ceiling", "samples") for finding in findings)
    if is_capped and opening.kind == "train" and job.plan.rule in ("screened", "reference"):
        return _FROM_SCREENING | _FROM_AGGREGATE  # A member's noise followed its capped count.
    return frozenset()
