"""`fedelm coordinate`, for a study of several analyses."""

from pathlib import Path
from typing import Any

import fedelm_sites
from fedelm.model.findings import Cohort
from fedelm.model.network import Model
from fedelm_cli import display, findings, records
from fedelm_cli.outputs import check_outputs
from fedelm_cli.report import write_study
from fedelm_cli.terminal import watching
from fedelm_sites.hosting.study import read_study


def run_analyses(config: Path, data: Any, out: Path, report: Path | None, json: bool, **options: Any) -> None:
    """Each result is written as it comes, so a later failure loses none."""
    study, results, shown = read_study(config), dict[str, Any](), dict[str, Any]()
    paths = {part.part: out.with_stem(f"{out.stem}-{part.part}") for part in study.parts if part.trains}
    judged = {part.part: part.switches.model for part in study.parts}
    check_outputs([*paths.values(), report], [*data, config, *options.values()])
    with watching() as terminal:
        for name, found in fedelm_sites.run_study(config, data, observer=terminal, **options):
            results[name] = found
            if isinstance(found, Model):
                found.save(paths[name])
                shown[name] = records.model_record(found), *display.summary_of(found), f"Wrote {paths[name]}"
            elif isinstance(found, Cohort):
                tables = *findings.cohort_tables(found), *findings.cohort_notes(found)
                shown[name] = records.finding_record(found), *tables
            else:
                record = records.evaluation_record(found, results[judged[name]])
                shown[name] = record, *display.evaluation_of(found)
            if report:
                write_study(study.terms.title or study.file, results, judged, report)
    if json:
        display.show_json({"analyses": {name: record for name, (record, *_) in shown.items()}})
    else:
        parts = (part for name, (_, *own) in shown.items() for part in (f"Analysis {name}", *own))
        display.show(*parts, *[f"Wrote {report}"] * bool(report))
