"""Whether sweepbench gives right answers on a cluster: the plan, the verdicts and the report."""
