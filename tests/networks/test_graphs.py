"""Training under a mock of CUDA graphs on the CPU, so that CI shows that steps can be captured."""

from contextlib import nullcontext
from functools import partial
from queue import LifoQueue
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from devices import create_job
from fedbus.methods.method import Turn
from fedbus.networks.devices import slots
from fedbus.privacy.noise import NoiseSource


class MockGraph(TorchDispatchMode):
    """Like a CUDA graph, it replays the captured operators on the same tensors, with no Python."""

    replay_count = 0

    def capture_begin(self, pool, capture_error_mode):
        self.calls, self.backups = [], []
        self.__enter__()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator is not torch.ops.aten._local_scalar_dense.default, "it reads a value"
        assert torch.Tag.nondeterministic_seeded not in operator.tags, "it draws random numbers"
        # Aliases keep the shapes of this moment, which operators such as `squeeze_` change later.
        snapshot = partial(tree_map_only, torch.Tensor, torch.Tensor.detach)
        inputs = snapshot((args, kwargs or {}))
        self.backups += [(t, t.clone()) for t in tree_leaves(inputs) if isinstance(t, torch.Tensor)]
        output = operator(*args, **kwargs or {})
        if torch.Tag.inplace_view not in operator.tags:
            self.calls.append((operator, *inputs, snapshot(output)))
        return output

    def capture_end(self):
        self.__exit__(None, None, None)
        for tensor, backup in reversed(self.backups):  # A real capture executes nothing.
            self.overwrite(tensor, backup)

    @torch.no_grad()
    def replay(self):
        MockGraph.replay_count += 1
        for operator, args, kwargs, output in self.calls:
            results = tree_leaves(operator(*args, **kwargs))
            for tensor, result in zip(tree_leaves(output), results, strict=True):
                if isinstance(tensor, torch.Tensor) and result is not None:
                    self.overwrite(tensor, result)

    @staticmethod
    def overwrite(tensor, values):
        if tensor.data_ptr() != values.data_ptr() and 0 not in tensor.stride():
            tensor.data.copy_(values)


PRIVATE = {"network.steps": 3, "network.sample_rate": 1, "privacy.noise_multiplier": 0.1}


@pytest.mark.parametrize(
    ("model", "unit", "keys"),
    [
        ("cnn", "off", {"network.proximal": 0.5, "network.augment": True}),
        ("mlp", "off", {"network.optimizer": "adam", "network.weight_decay": 0.1}),
        ("mlp", "off", {"method": "ditto"}),
        ("mlp", "off", {"method": "fedminmax"}),
        ("cnn", "record", PRIVATE),
        ("gin", "record", PRIVATE | {"network.optimizer": "adam"}),
    ],
)
def test_replayed_steps_equal_eager_ones_across_members_and_rounds(monkeypatch, model, unit, keys):
    method, basis, rows = create_job(model, unit, 20, **keys, **{"network.batch_size": 8})

    def train_in_slot(stream):
        (pool := LifoQueue()).put(slots.Slot(torch.device("cpu"), stream))
        monkeypatch.setattr(slots, "_get_pool", lambda process_id: pool)
        state, updates = method.start(basis, []), []
        for step, indices in enumerate([np.arange(14), np.arange(6, 20), np.arange(20)]):
            turn = Turn(step, len(indices), NoiseSource(f"{step}"))
            updates.append(method.learner(basis, rows.take(indices))(state, turn)["parameters"])
            state = state | {"parameters": state["parameters"] + updates[-1]}
        return np.array(updates)

    eager = train_in_slot(None)
    monkeypatch.setattr(MockGraph, "replay_count", 0)
    monkeypatch.setattr(slots.Slot, "budget_bytes", 1 << 28)
    with mock.patch.multiple(
        torch.cuda,
        CUDAGraph=MockGraph,
        graph_pool_handle=lambda: (0, 1),
        stream=nullcontext,
        current_stream=mock.Mock(),
        empty_cache=mock.Mock(),
    ):
        assert np.array_equal(train_in_slot(mock.Mock()), eager)
    assert MockGraph.replay_count >= 4
