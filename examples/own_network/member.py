"""usage: python member.py INVITATION FOLDER"""

import sys

import torch
from torch.utils.data import DataLoader, TensorDataset

import fedbus
from network import build

x = torch.randn(2000, 20)  # Synthetic rows. Put your own dataset here.
y = (x[:, :3].sum(dim=1) > 0).long()
task = fedbus.TorchTask(build(), DataLoader(TensorDataset(x, y), batch_size=64, shuffle=True))

invitation, folder = sys.argv[1:]
model = fedbus.Trainer(task, folder, invitation, fedbus.Policy(jobs=("own",))).run()["own"]
print(f"accuracy {(model.cpu().eval()(x).argmax(dim=1) == y).float().mean():.3f}")
