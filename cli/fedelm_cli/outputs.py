"""What a command prints and writes. It checks, before any work, that this harms nothing that it reads."""

from collections.abc import Iterable
from itertools import combinations
from pathlib import Path
from typing import Any

from fedelm.errors import require
from fedelm.formats.storage import check_writable
from fedelm.model.network import Model
from fedelm_cli.display import Shown, show, show_json
from fedelm_cli.records import record_of
from fedelm_cli.sheets import is_ours, save_table
from fedelm_sites.overwriting import check_apart, check_not_a_table


class Outputs:
    """`--report`, `--table` and `--json`. These and `--config` are taken out of the options."""

    def __init__(self, options: dict[str, Any], inputs: Iterable[object], *models: Path) -> None:
        self.report: Path | None = options.pop("report", None)
        self.table: Path | None = options.pop("table", None)
        self.json: bool = options.pop("json", False)
        read = [*inputs, options.pop("config", None), *options.values()]
        check_outputs([*models, self.report], read)
        if table := self.table:
            require(
                table.suffix.lower() in (".csv", ".tsv", ".xlsx"), "--table must end in .csv, .tsv or .xlsx."
            )
            # A slip such as `--table a.csv b.csv` must not replace a site's data: only our tables give way.
            check_outputs([table], [*read, *models, self.report], tables=is_ours(table))

    def deliver(self, found: Any, *parts: Shown, model: Model | None = None) -> None:
        """Write what was found, and print it as JSON or else as the parts. An evaluation has its `model`."""
        if self.table:
            save_table(found, self.table)
        if self.report:
            from fedelm_cli.report import write_report

            write_report(model or found, self.report, found if model else None)
        if self.json:
            show_json(record_of(found, model))
        else:
            show(*parts)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[object], *, tables: bool = False) -> None:
    """Of the inputs, only paths count, so a command can pass all the values that it was given.

    An output may replace a table only if the command writes `tables`.
    """
    written = [path for path in outputs if path]
    read = [path for path in inputs if isinstance(path, Path) and path.exists()]
    for path in written:
        check_writable(path)
        require(path.is_file() or not path.exists(), f"{path} is a device or a pipe: name a file.")
        check_apart(path, read)
        if not tables:
            check_not_a_table(path)
    for first, second in combinations(written, 2):
        require(first.resolve() != second.resolve(), f"Two outputs would both be {first}: rename one.")
