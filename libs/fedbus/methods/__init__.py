"""Training methods. A plan names one of these; no code travels."""

from importlib.metadata import entry_points

from fedbus.errors import choose
from fedbus.methods.ditto import Ditto
from fedbus.methods.elm import Elm
from fedbus.methods.fedavg import FedAvg
from fedbus.methods.fedminmax import FedMinMax
from fedbus.methods.method import Method
from fedbus.methods.qfedavg import QFedAvg
from fedbus.methods.soft_labels import SoftLabels
from fedbus.methods.teacher import Teacher
from fedbus_schemas.plan import Plan

__all__ = ["METHODS", "Method", "method_class", "method_for"]

METHODS: dict[str, type[Method]] = {
    "teacher": Teacher,
    "soft-labels": SoftLabels,
    "elm": Elm,
    "fedavg": FedAvg,
    "qfedavg": QFedAvg,
    "ditto": Ditto,
    "fedminmax": FedMinMax,
}
METHODS |= {point.name: point.load() for point in entry_points(group="fedbus.methods")}


def method_class(plan: Plan) -> type[Method]:
    return choose("method", plan.method, METHODS)


def method_for(plan: Plan) -> Method:
    return method_class(plan)(plan)
