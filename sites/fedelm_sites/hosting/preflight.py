"""What a served site checks, and can show, before it connects."""

from dataclasses import replace

from fedelm.events import Notice, Observer, RowsRead, Stage
from fedelm.tables.description import Column
from fedelm.tables.inference.agreement import infer_task
from fedelm.tables.inference.survey import Survey, survey
from fedelm.tables.names import require_column
from fedelm.tables.options import ColumnOptions, Disclosure
from fedelm.tables.readers.sources import check_exists, open_source
from fedelm_sites.deployment import Deployment
from fedelm_sites.hosting.audit import AuditLog
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.hosting.guard import check_rows
from fedelm_sites.hosting.intake import folder_of
from fedelm_sites.hosting.policy import Policy
from fedelm_sites.overwriting import check_apart


def check_config(config: SiteConfig) -> Policy | None:
    """Check all but the rows: a site that follows its data may have none yet, and sets bad files aside."""
    policy = config.rules()
    check_exists(config.data)
    for written in filter(None, (config.audit, config.models, config.state)):
        check_apart(written, [config.data], "give another --audit, --models or --state")
    if config.audit:
        AuditLog(config.audit, config.name)
    if config.state:
        folder_of(config.state, config.name)
    return policy


def check_site(config: SiteConfig, observer: Observer) -> Survey:
    """Read the policy and all the data, so that a fault shows before anything connects."""
    policy, source = check_config(config), open_source(config.data, config.files)
    for name in (policy and policy.columns) or ():
        if not source.sparse:
            require_column(name, source.columns, source.name, "the rule `columns`")
    observer(Stage("Checking the data"))
    found = survey(
        source,
        ColumnOptions(target=()),
        policy.disclosure if policy else Disclosure(),
        on_rows=lambda rows: observer(RowsRead(rows)),
    )
    if policy:
        check_rows(found.rows, policy)
    for column in found.others:
        if column.kind == "mixed":
            advice = "A run stops there unless --missing or --ignore settles it."
            observer(Notice(f"Column {column.name!r} has cells that cannot be read. {advice}", warning=True))
    return found


def preview(config: SiteConfig, deployment: Deployment, observer: Observer, columns: ColumnOptions) -> None:
    """Show what the site would announce, and its rules. Nothing is sent."""
    config = replace(config.on(deployment.engine), audit=None, state=None)
    found, policy = check_site(config, observer), config.rules()
    description = found.describe(None)
    if columns.target:
        found = survey(found.source, columns, found.disclosure)
        description = found.describe(infer_task({config.name: found.describe(None)}, columns))
    lines = [
        f"This site would announce its name, its count of {found.rows:,} rows, and these columns:",
        *(f"  {_announced(column)}" for column in description.columns),
        "A run's --target or --categorical can have it name other columns' values, under the same rules.",
        "Its rules:" if policy else "It has no rules.",
        *(f"  {rule}" for rule in (policy.as_toml() if policy else ())),
        "Nothing was sent.",
    ]
    observer(Notice("\n".join(lines)))


def _announced(column: Column) -> str:
    if column.kind != "category" and not column.levels:
        return f"{column.name}: {column.kind}"
    return f"{column.name}: {column.kind}; names {', '.join(map(repr, column.levels)) or 'no level'}"
