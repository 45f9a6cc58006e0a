"""What a PyTorch user would write without fedbus, for `gpu.py` to time. The layers are the same."""

import warnings

import torch
from opacus import PrivacyEngine
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from fedbus.networks.architectures import resnet18


def create_images(row_count):
    return torch.randn(row_count, 3, 32, 32), torch.randint(10, (row_count,))


def create_eager_client(row_count, epoch_count, batch_size):
    """A DataLoader, float32 and eager kernels. Each call of the result is one member's round."""
    module = resnet18(3, 10, by_row=False).cuda()
    optimizer = torch.optim.SGD(module.parameters(), 0.005, momentum=0.95, nesterov=True)
    loader = DataLoader(TensorDataset(*create_images(row_count)), batch_size, shuffle=True)
    return lambda: [run_epoch(module, optimizer, loader) for _ in range(epoch_count)]


def create_opacus_client(row_count, step_count):
    """Opacus's defaults, whose noise is not cryptographic. Each call takes `step_count` steps."""
    module = resnet18(3, 10, by_row=True).cuda()
    warnings.filterwarnings("ignore", "Secure RNG turned off|Full backward hook is firing")
    private = PrivacyEngine().make_private(
        module=module,
        optimizer=torch.optim.SGD(module.parameters(), 0.1, momentum=0.9),
        data_loader=DataLoader(TensorDataset(*create_images(row_count)), row_count // step_count),
        noise_multiplier=1.0,
        max_grad_norm=1.0,
    )
    return lambda: run_epoch(*private)


def run_epoch(module, optimizer, loader):
    for batch in loader:
        images, labels = (tensor.cuda() for tensor in batch)
        optimizer.zero_grad()
        functional.cross_entropy(module(images), labels).backward()
        optimizer.step()


def create_tuned_client(row_count, epoch_count, batch_size):
    """Rows on the GPU, bfloat16, channels-last, a fused optimiser, and one CUDA graph a step."""
    module = resnet18(3, 10, by_row=False).to("cuda", memory_format=torch.channels_last)
    parameters = [*module.parameters()]
    optimizer = torch.optim.SGD(parameters, 0.005, momentum=0.95, nesterov=True, fused=True)
    images, labels = (tensor.cuda() for tensor in create_images(row_count))
    images = images.contiguous(memory_format=torch.channels_last)
    selection = torch.zeros(batch_size, dtype=torch.int64, device="cuda")

    def train_batch():
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            logits = module(images[selection])
        functional.cross_entropy(logits.float(), labels[selection]).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 5.0)
        optimizer.step()
        optimizer.zero_grad()

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        train_batch()
    with torch.cuda.graph(graph, stream=stream):
        train_batch()

    def train():
        step_count = epoch_count * -(-row_count // batch_size)
        for indices in torch.randint(row_count, (step_count, batch_size), device="cuda"):
            selection.copy_(indices)
            graph.replay()

    train.graph_memory = train_batch  # The graph does not keep its tensors alive.
    return train
