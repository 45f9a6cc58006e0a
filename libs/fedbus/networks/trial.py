"""One trial step of a member's own network, before anything is charged."""

import logging
from itertools import product

import torch
from torch import Tensor

from fedbus.networks.custom import CustomWorkload
from fedbus.networks.replica import Replica, acquire_replica
from fedbus.networks.workload import Batch, TorchTask
from fedbus_schemas.plan import Plan

log = logging.getLogger(__name__)

_TRIED_ROWS = 3


def try_network(task: TorchTask, plan: Plan) -> str | None:
    """Why it cannot train. In a private job the input is synthetic, so this tells of no row."""
    indices, workload = task.sampled_indices, CustomWorkload(task)
    if not len(indices):
        return None
    errors = []
    with acquire_replica(workload) as replica:
        # 0 is a valid token and class, but no valid length. A soft target must be one-hot.
        for integer, one_hot in product((0, 1), (False, True)):
            try:
                if plan.privacy.unit == "record":
                    batch = workload.gather(indices[:_TRIED_ROWS], replica.device)
                else:
                    batch = next(workload.iterate_epoch(indices, replica.device))
                _step(
                    replica,
                    batch if plan.privacy.unit == "off" else _fill(batch, integer, one_hot),
                    plan,
                )
            except Exception as error:  # It is the member's own code.
                errors.append(error)
            else:
                return None
            finally:
                replica.module.zero_grad()
    log.error("a trial step of the network failed", exc_info=errors[0])
    return f"a trial step of its network raised {type(errors[0]).__name__}"


def _fill(batch: Batch, integer: int, one_hot: bool) -> Batch:
    def fill(tensor: Tensor) -> Tensor:
        if one_hot and tensor.is_floating_point() and tensor.ndim:
            values = torch.zeros_like(tensor)
            values[..., 0] = 1
            return values
        return torch.full_like(tensor, 0.5 if tensor.is_floating_point() else integer)

    return [
        fill(part) if isinstance(part, Tensor) and not part.is_sparse else part for part in batch
    ]


def _step(replica: Replica, batch: Batch, plan: Plan) -> None:
    module = replica.module.train()
    if plan.privacy.unit != "record":
        replica.loss(module(*batch[:-1]), batch[-1]).backward()
        return
    replica.clipper.row_error = None
    weights = torch.ones(len(batch[0]), device=replica.device)
    replica.clipper.sum_clipped(batch, weights, plan.network.clip)
    if replica.clipper.row_error:
        raise replica.clipper.row_error
