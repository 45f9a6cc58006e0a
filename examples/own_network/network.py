"""Every member builds the same network. Run once, this writes where their training starts."""

from torch import nn

import fedbus


def build():
    return nn.Sequential(nn.Linear(20, 32), nn.Tanh(), nn.Linear(32, 2))


if __name__ == "__main__":
    fedbus.save_weights(build(), "start.safetensors")
