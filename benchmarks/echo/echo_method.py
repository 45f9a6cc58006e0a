"""A method whose trainers do no work. With this folder on PYTHONPATH, plans can name `echo`.

The model is `seed` float32 values, and each member sends it back.
"""

import numpy as np

from fedbus.methods.method import Ask, Method


class Echo(Method):
    sums_rows = False

    def prepare(self, given):
        return given

    def drowning(self, basis, counts):
        return None

    def start(self, basis, counts):
        return {"values": np.random.default_rng(0).standard_normal(self.plan.seed, np.float32)}

    def ask(self, model):
        return Ask({"values": (self.plan.seed,)}, self.plan.clip)

    def learner(self, basis, rows):
        def echo(model, turn):
            # No two are alike, or a store that goes by content would have less to do.
            model["values"][0] = np.random.default_rng().random()
            return model

        return echo

    def apply(self, basis, model, aggregate, step):
        return aggregate
