"""`fedelm coordinate`: one training, a stream, or a study of several analyses."""

from pathlib import Path
from typing import Any

import fedelm_sites
from fedelm.errors import require
from fedelm.model.network import Model
from fedelm.options import StreamOptions
from fedelm.options.commands import FollowOptions
from fedelm.options.reading import read_toml
from fedelm_cli.display import Shown, parts_of, show, show_json, wrote
from fedelm_cli.listings import where_to_use
from fedelm_cli.outputs import Outputs
from fedelm_cli.records import record_of
from fedelm_cli.report import write_study
from fedelm_cli.sheets import ONLY_LINEAR
from fedelm_cli.terminal import watching
from fedelm_cli.updates import show_updates
from fedelm_sites.hosting.study import read_study

_FOR_ONE = "With several analyses, leave out --table and --follow, and set leave_site_out in an analysis."


def coordinate(
    data: Any, out: Path, follow: bool = False, leave_site_out: bool = False, **options: Any
) -> None:
    if (config := options.get("config")) and "analysis" in read_toml(config, "--config")[1]:
        require(not (options.get("table") or follow or leave_site_out), _FOR_ONE)
        _run_analyses(config, data, out, options)
        return
    require(options.get("target"), "Name the column to predict with --target COL.")
    for name in (*FollowOptions.OPTIONS, *StreamOptions.OPTIONS):
        require(follow or name not in options, f"--{name} is for a stream: add --follow, or leave it out.")
    require(not (follow and leave_site_out), "--leave-site-out is for one training: leave out --follow.")
    outputs = Outputs(options, data, out)
    require(not outputs.table or (options.get("layer") == "linear" and not follow), ONLY_LINEAR)
    with watching() as terminal:
        if follow:
            models = fedelm_sites.follow(data, out=out, observer=terminal, **options)
            show_updates(models, terminal, out, outputs.report, outputs.json)
            return
        options |= {"leave_site_out": leave_site_out, "findings": bool(outputs.report)}
        model = fedelm_sites.train(data, out=out, observer=terminal, **options)
    written = wrote(out, outputs.report, outputs.table)
    outputs.deliver(model, *parts_of(model), where_to_use(model, out), written)


def _run_analyses(config: Path, data: Any, out: Path, options: dict[str, Any]) -> None:
    """Each result is written as it comes, so a later failure loses none."""
    study, results, shown = read_study(config), dict[str, Any](), list[Shown]()
    paths = {part.part: out.with_stem(f"{out.stem}-{part.part}") for part in study.parts if part.trains}
    judged = {part.part: part.switches.model for part in study.parts}
    outputs = Outputs(options, data, *paths.values())
    with watching() as terminal:
        for name, found in fedelm_sites.run_study(config, data, observer=terminal, **options):
            results[name] = found
            if isinstance(found, Model):
                found.save(paths[name])
            if outputs.report:
                write_study(study.terms.title or study.file, results, judged, outputs.report)
            shown += f"Analysis {name}", *parts_of(found), wrote(paths.get(name))
    if outputs.json:
        records = {name: record_of(found, results.get(judged[name])) for name, found in results.items()}
        show_json({"analyses": records})
    else:
        show(*shown, wrote(outputs.report))
