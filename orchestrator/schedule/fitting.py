"""Fitting trials to the nodes that a cluster really has, and giving an autoscaler its time."""

import time

from orchestrator.common.text import duration
from orchestrator.plan.fit import fit_trial
from orchestrator.plan.schema import TrialConfig
from orchestrator.plan.trial import Fit
from orchestrator.schedule.control import Control
from orchestrator.schedule.inventory import Inventory
from orchestrator.schedule.orders import share_of
from orchestrator.schedule.placement import Demand
from orchestrator.schedule.reservation import asking_autoscaler
from workloads.config.errors import Unsupported


class Fitter:
    def __init__(self, inventory: Inventory, control: Control) -> None:
        self._inventory, self._control = inventory, control
        self._fits: dict[int, tuple[Fit, Demand]] = {}  # by configuration, which repeats share
        self._never_came: set[str] = set()

    def nodes_changed(self) -> None:
        self._fits.clear()

    def fit(self, config: TrialConfig) -> tuple[Fit, Demand]:
        """Always on the best kind of node, so that a point's repeats are alike. Raises Unsupported."""
        if id(config) not in self._fits:
            fit = fit_trial(config, self._inventory.shapes(config.target))[0]
            shares = {name: share_of(config, fit.layout, self._inventory.nodes[name]) for name in fit.node_names}
            self._fits[id(config)] = fit, Demand(config.nodes, shares)
        return self._fits[id(config)]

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
                if self._inventory.refresh():
                    self.nodes_changed()
                try:
                    self.fit(config)
                    return
                except Unsupported:
                    continue
        self._never_came.add(_wish(config))


def _wish(config: TrialConfig) -> str:
    return repr((config.target, config.nodes, config.gpus))
