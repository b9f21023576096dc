"""What a served site checks, and can show, before it connects."""

from dataclasses import replace

from fedelm.events import Notice, Observer, RowsRead, Stage
from fedelm.tables.agreement import infer_task
from fedelm.tables.description import Column
from fedelm.tables.names import require_column
from fedelm.tables.options import ColumnOptions, Disclosure
from fedelm.tables.sources import check_exists, open_source
from fedelm.tables.survey import Survey, survey
from fedelm_sites.audit import AuditLog
from fedelm_sites.deployment import Deployment
from fedelm_sites.guard import check_rows
from fedelm_sites.intake import folder_of
from fedelm_sites.overwriting import check_apart
from fedelm_sites.policy import Policy
from fedelm_sites.posts import Post


def check_post(post: Post) -> Policy | None:
    """Check all but the rows: a site that follows its data may have none yet, and sets bad files aside."""
    policy = post.rules()
    check_exists(post.data)
    for written in filter(None, (post.audit, post.models, post.state)):
        check_apart(written, [post.data], "give another --audit, --models or --state")
    if post.audit:
        AuditLog(post.audit, post.name)
    if post.state:
        folder_of(post.state, post.name)
    return policy


def check_site(post: Post, observer: Observer) -> Survey:
    """Read the policy and all the data, so that a fault shows before anything connects."""
    policy, source = check_post(post), open_source(post.data, post.files)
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


def preview(post: Post, deployment: Deployment, observer: Observer, target: tuple[str, ...] = ()) -> None:
    """Show what the site would announce, and its rules. Nothing is sent."""
    post = replace(post.on(deployment.engine), audit=None, state=None)
    found, policy = check_site(post, observer), post.rules()
    description = found.describe(None)
    if target:
        columns = ColumnOptions(target=target)
        found = survey(found.source, columns, found.disclosure)
        description = found.describe(infer_task({post.name: found.describe(None)}, columns))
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
