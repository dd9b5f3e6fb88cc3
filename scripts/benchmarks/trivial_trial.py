"""The trial whose cost is all overhead: two ranks join a group, all-reduce once and build an optimiser."""

import torch
import torch.distributed as dist


def run(bench: object = None) -> None:
    total = torch.ones(1)
    dist.all_reduce(total)
    torch.optim.Adam(torch.nn.Linear(4, 4).parameters())
    if total.item() != 2:
        raise RuntimeError(f"two ranks summed to {total.item()}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    run()
    dist.destroy_process_group()
