"""Storing a comparison in MLflow."""

import json
import re

from orchestrator.analysis.compare.comparison import Comparison
from orchestrator.cli.attaching import attach_texts
from orchestrator.cli.compare_export import csv_text, document, markdown
from orchestrator.record.codec import encode
from orchestrator.record.run import Finding


def attach_comparison(
    references: list[str | None], comparison: Comparison, findings: list[Finding], uri: str | None
) -> None:
    stem = "compare-by-" + re.sub(r"[^\w.-]", "_", comparison.by, flags=re.ASCII)[:100]
    texts = {
        f"{stem}.json": json.dumps(encode(document(comparison, findings)), indent=2),
        f"{stem}.csv": csv_text(comparison),
        f"{stem}.md": markdown(comparison, findings),
    }
    attach_texts("comparison", references, texts, uri)
