"""A training loop whose reads wait on slow storage. Waiting needs no core, so workers help on a busy machine too."""

import time

import torch
from torch.utils.data import DataLoader, Dataset


class SlowStorage(Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        time.sleep(0.1)
        return torch.full((4,), index / 16)


def run(bench):
    model = torch.nn.Linear(4, 1)
    loader = DataLoader(SlowStorage(), num_workers=bench.params["workers"])
    for _ in bench.epochs():
        for batch in bench.steps(loader, samples=1):
            loss = model(batch + 0.01 * torch.randn(4)).square().mean()
            model.zero_grad()
            loss.backward()
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter -= 0.01 * parameter.grad
        bench.log(loss=loss)
