"""Federated learning for organisations that cannot share rows and do not trust each other."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedbus.auditor.proving import check_proof, prove
    from fedbus.auditor.replay import replay
    from fedbus.auditor.verify import verify_log
    from fedbus.data.formats import TableFile
    from fedbus.errors import CheckFailed, FedbusError, InputError
    from fedbus.fitting.detector import load
    from fedbus.networks.state import save_weights
    from fedbus.networks.workload import TorchTask
    from fedbus.privacy.queries import epsilon
    from fedbus.rules.aggregate import aggregate
    from fedbus.simulation.demo import demo
    from fedbus.simulation.run import simulate
    from fedbus.studies.comparing import study
    from fedbus.studies.membership import canary, membership
    from fedbus.studies.poisoning import poisoning
    from fedbus.trades.accounts import features
    from fedbus.trainer.policy import Policy, StandingPolicy
    from fedbus.trainer.refitting import refit
    from fedbus.trainer.self_attack import attack_own
    from fedbus.trainer.trainer import Trainer

__all__ = [
    "CheckFailed",
    "FedbusError",
    "InputError",
    "Policy",
    "StandingPolicy",
    "TableFile",
    "TorchTask",
    "Trainer",
    "aggregate",
    "attack_own",
    "canary",
    "check_proof",
    "demo",
    "epsilon",
    "features",
    "load",
    "membership",
    "poisoning",
    "prove",
    "refit",
    "replay",
    "save_weights",
    "simulate",
    "study",
    "verify_log",
]

# Names load on first use, so that `fedbus --help` pays for none of them.
_HOMES = {
    "CheckFailed": "errors",
    "FedbusError": "errors",
    "InputError": "errors",
    "Policy": "trainer.policy",
    "StandingPolicy": "trainer.policy",
    "TableFile": "data.formats",
    "TorchTask": "networks.workload",
    "Trainer": "trainer.trainer",
    "aggregate": "rules.aggregate",
    "attack_own": "trainer.self_attack",
    "canary": "studies.membership",
    "check_proof": "auditor.proving",
    "demo": "simulation.demo",
    "epsilon": "privacy.queries",
    "features": "trades.accounts",
    "load": "fitting.detector",
    "membership": "studies.membership",
    "poisoning": "studies.poisoning",
    "prove": "auditor.proving",
    "refit": "trainer.refitting",
    "replay": "auditor.replay",
    "save_weights": "networks.state",
    "simulate": "simulation.run",
    "study": "studies.comparing",
    "verify_log": "auditor.verify",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedbus' has no attribute {name!r}")
    if _HOMES[name].startswith("networks"):
        import_module("fedbus.errors").require_extra("torch", f"fedbus.{name}", "torch", "opacus")
    return getattr(import_module(f"fedbus.{_HOMES[name]}"), name)
