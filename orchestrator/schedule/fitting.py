"""Fitting trials to the nodes that a cluster really has, and giving an autoscaler its time."""

import time
from collections import OrderedDict

from orchestrator.common.text import duration
from orchestrator.plan.fit import fit_trial
from orchestrator.plan.schema import TrialConfig
from orchestrator.plan.trial import Fit, NodeShape
from orchestrator.schedule.control import Control
from orchestrator.schedule.inventory import Inventory
from orchestrator.schedule.orders import share_of
from orchestrator.schedule.placement import Demand
from orchestrator.schedule.reservation import asking_autoscaler
from workloads.config.errors import Unsupported

LOOK_AHEAD = 1024  # waiting trials that are considered at once
_FITS_KEPT = 2 * LOOK_AHEAD  # each names every node that suits it


class Fitter:
    def __init__(self, inventory: Inventory, control: Control) -> None:
        self._inventory, self._control = inventory, control
        self._version = inventory.version
        self._shapes: dict[str, list[NodeShape]] = {}  # by target
        self._fits: OrderedDict[int, tuple[Fit, Demand] | str] = OrderedDict()  # by configuration; repeats share one
        self._never_came: set[str] = set()

    def fit(self, config: TrialConfig) -> tuple[Fit, Demand]:
        """Always on the best kind of node, so that a point's repeats are alike. Raises Unsupported."""
        while self._version != self._inventory.version or id(config) not in self._fits:
            if self._version != self._inventory.version:  # which a failed probe also causes
                self._version = self._inventory.version
                self._shapes.clear()
                self._fits.clear()
            self._fits[id(config)] = self._fit_or_reason(config)
        self._fits.move_to_end(id(config))
        if len(self._fits) > _FITS_KEPT:
            self._fits.popitem(last=False)
        if isinstance(answer := self._fits[id(config)], str):
            raise Unsupported(answer)
        return answer

    def _fit_or_reason(self, config: TrialConfig) -> tuple[Fit, Demand] | str:
        try:
            if (target := repr(config.target)) not in self._shapes:
                self._shapes[target] = self._inventory.shapes(config.target)
            fit = fit_trial(config, self._shapes[target])[0]
        except Unsupported as reason:
            return str(reason)
        shares = {name: share_of(config, fit.layout, self._inventory.nodes[name]) for name in fit.node_names}
        return fit, Demand(config.nodes, shares)

    def might_come(self, config: TrialConfig) -> bool:
        """Whether more nodes could make this trial possible, and have not been waited for in vain."""
        try:
            fit_trial(config, None)
        except Unsupported:
            return False
        return config.cluster.grow_seconds > 0 and _wish(config) not in self._never_came

    def wait_for_nodes(self, config: TrialConfig) -> None:
        seconds = config.cluster.grow_seconds
        self._control.notify(f"Waiting up to {duration(seconds)} for the cluster to grow (cluster.grow_seconds).")
        deadline = time.monotonic() + seconds
        with asking_autoscaler(config):
            while time.monotonic() < deadline and not self._control.stopping.wait(1):
                self._inventory.refresh()
                try:
                    self.fit(config)
                    return
                except Unsupported:
                    continue
        self._control.check()
        self._never_came.add(_wish(config))


def _wish(config: TrialConfig) -> str:
    return repr((config.target, config.nodes, config.gpus))
