"""Puts the sections together."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from orchestrator.analysis.compare.metrics import choose_metric, run_metrics
from orchestrator.analysis.warning_verdicts import VERDICT_TEXT
from orchestrator.common.errors import UserError
from orchestrator.common.secrets import Scrubber
from orchestrator.common.text import counted, duration, number, size
from orchestrator.record.run import Run
from orchestrator.report import environment, problems
from orchestrator.report.breakdown import PARTS, breakdowns
from orchestrator.report.drawing import figure_style
from orchestrator.report.heat_map import heat_maps
from orchestrator.report.measurements import measurements_of
from orchestrator.report.ratios import comparisons_of, forest_of
from orchestrator.report.safety import publishable, shortened
from orchestrator.report.scaling import scaling_charts
from orchestrator.report.telemetry import telemetry_charts
from orchestrator.report.timelines import timeline_charts
from orchestrator.report.trials import describe_trials, names_text


def render_report(
    runs: Sequence[Run], by: Sequence[str] = (), baseline: str | None = None, metric: str | None = None
) -> str:
    """Raises UserError for a key, baseline or metric that no run has."""
    runs = list({run.reference: run for run in runs}.values())
    if not runs:
        raise UserError("there are no runs to report on.")
    if metric:
        choose_metric(metric, [run_metrics(run) for run in runs])
    comparisons = comparisons_of(runs, by, baseline, metric)
    trials = describe_trials(runs)
    with figure_style():
        charts = {
            "timelines": timeline_charts(trials),
            "heat_maps": heat_maps(trials),
            "scaling": scaling_charts(comparisons),
            "telemetry": telemetry_charts(trials),
        }
    template = _templates().get_template("page.html")
    return template.render(
        **charts,
        trials=trials,
        sweeps=list(dict.fromkeys(run.sweep or run.id for run in runs)),
        statuses=Counter(run.status or "read from a log" for run in runs),
        written=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
        hardware=environment.hardware_of(trials),
        causes=problems.causes_of(trials),
        loss_disagreements=problems.loss_disagreements(comparisons),
        forests=[forest_of(comparison) for comparison in comparisons],
        breakdowns=breakdowns(trials),
        measurements=measurements_of(trials),
        warnings=problems.warnings_of(trials),
        failures=problems.failures_of(trials),
        notes=problems.notes_of(trials),
        environment=environment.environment_of(trials),
        configuration=environment.configuration_of(trials),
    )


def _templates() -> Environment:
    scrubber = Scrubber([os.environ])

    def finalize(value: Any) -> Any:
        return value if isinstance(value, Markup) else publishable(str(value), scrubber)

    templates = Environment(
        loader=PackageLoader("orchestrator.report"),
        autoescape=True,
        finalize=finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {each.__name__: each for each in (counted, duration, number, size, shortened, names_text)}
    templates.globals |= {"PARTS": PARTS, "VERDICT_TEXT": VERDICT_TEXT}
    return templates
