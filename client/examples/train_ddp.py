"""Trains a small model with DistributedDataParallel twice: through gpu-sum's hook, and on gloo.

    torchrun --nproc-per-node 4 --master-addr 127.0.0.1 train_ddp.py [--device cuda]

It prints both losses and step times, and the largest difference between the two trained models.
"""

import argparse
import json
import statistics
import time

import torch
import torch.distributed as dist
from torch import nn

import gpusum
import gpusum.ddp


def train(args: argparse.Namespace, group: gpusum.Group | None) -> tuple[torch.Tensor, list[float]]:
    """The trained parameters; and the first loss, the last loss and the milliseconds of a step."""
    torch.manual_seed(0)
    layers = [layer for _ in range(4) for layer in (nn.Linear(args.width, args.width), nn.Tanh())]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).to(args.device))
    if group:
        model.register_comm_hook(gpusum.ddp.State(group), gpusum.ddp.all_reduce_hook)

    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    torch.manual_seed(1 + dist.get_rank())
    x = torch.randn(32, args.width).to(args.device)
    losses, times = [], []
    for _ in range(args.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = (model(x) - x.sin()).square().sum(1).mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())  # which waits for a GPU
        times.append(1000 * (time.perf_counter() - start))
    parameters = nn.utils.parameters_to_vector(model.parameters())
    return parameters, [losses[0], losses[-1], statistics.median(times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    endpoint = [gpusum.worker().endpoint if rank == 0 else None]
    dist.broadcast_object_list(endpoint)
    with gpusum.connect(endpoint[0], timeout=300) as client:
        ours, our_figures = train(args, client.group("train", rank, size))
    theirs, their_figures = train(args, None)

    if rank == 0:
        names = "first_loss", "last_loss", "step_ms"
        report = {
            "parameters": len(ours),
            "gpusum": dict(zip(names, our_figures, strict=True)),
            "gloo": dict(zip(names, their_figures, strict=True)),
            "largest_difference": (ours - theirs).abs().max().item(),
        }
        print(json.dumps(report))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
