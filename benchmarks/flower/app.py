"""FedAvg in Flower. $JOB names the work, `echo` or `mlp`. Each round's end is noted in a file.

As a Flower app it runs on the current runtime. As a script it is Flower's simulation, or one side
of the deprecated direct gRPC path:  app.py [ADDRESS [MEMBER]]
"""

import json
import os
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp, strategy

JOB = json.loads(os.environ["JOB"])
MEMBERS, ROUNDS = JOB["members"], JOB["rounds"]

work = import_module(JOB["work"])
client = ClientApp()
server = ServerApp()


def note_round(round, arrays, *_):
    if round == ROUNDS:
        values = arrays if isinstance(arrays, list) else arrays.to_numpy_ndarrays()
        np.savez(Path(JOB["folder"], "model.npz"), *values)
    with Path(JOB["folder"], "marks").open("a") as marks:
        print(time.time(), file=marks)


@client.train()
def train(message, context):
    arrays, round = message.content["arrays"], message.content["config"]["server-round"]
    arrays, rows = work.train(JOB, context.node_config["partition-id"], arrays, round)
    reply = {"arrays": arrays, "metrics": MetricRecord({"num-examples": rows})}
    return Message(RecordDict(reply), reply_to=message)


@server.main()
def serve(grid, context):
    fedavg = strategy.FedAvg(
        fraction_evaluate=0, min_train_nodes=MEMBERS, min_available_nodes=MEMBERS
    )
    fedavg.start(grid, ArrayRecord(work.first_model(JOB)), ROUNDS, evaluate_fn=note_round)


def simulate():
    import app  # Ray's workers cannot find functions in `__main__`.
    from flwr.simulation import run_simulation

    one_core_each = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
    run_simulation(app.server, app.client, MEMBERS, backend_config=one_core_each)


def direct_client(address, member):
    from flwr.client import NumPyClient, start_client

    class Client(NumPyClient):
        def fit(self, parameters, config):
            return *work.train(JOB, int(member), parameters, config["round"]), {}

    start_client(
        server_address=address, client=Client().to_client(), insecure=True, max_wait_time=60
    )


def direct_server(address):
    import flwr.common
    import flwr.server

    fedavg = flwr.server.strategy.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=MEMBERS,
        min_available_clients=MEMBERS,
        initial_parameters=flwr.common.ndarrays_to_parameters(work.first_model(JOB)),
        on_fit_config_fn=lambda round: {"round": round},
        evaluate_fn=note_round,
    )
    config = flwr.server.ServerConfig(num_rounds=ROUNDS)
    flwr.server.start_server(server_address=address, config=config, strategy=fedavg)


if __name__ == "__main__":
    [simulate, direct_server, direct_client][len(sys.argv) - 1](*sys.argv[1:])
