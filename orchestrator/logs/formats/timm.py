"""timm's train.py.

Train: 0 [  50/1251 (  4%)]  Loss: 6.9 (6.93)  Time: 0.500s, 2048.00/s  (0.610s, 1678.69/s)  LR: 1e-4  Data: 0.01 (0.04)
"""

from orchestrator.logs.format import Line
from orchestrator.logs.formats.imagenet import DATA, LOSS, ImageNet

_POSITION = r"Train:<_><int>(?:/\d{1,9})? \[<_><int>/<int>"
_TIME = r"Time:<_><num>s,<_><num>/s<_>\(<_><num>s,"


class Timm(ImageNet):
    name = "timm"

    def lines(self) -> list[Line]:
        return [Line(b"Train:", self._update, _POSITION, after=(_TIME, DATA, LOSS), needs=1)]

    def _update(self, epoch: bytes, step: bytes, total: bytes, time: bytes, rate: bytes, *meters: bytes) -> int:
        return self.take(int(epoch), int(step), int(total), time, *meters, rate)
