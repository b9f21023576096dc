"""Opening a site, in whichever process an engine places it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedelm.errors import require
from fedelm.events import Notice, Observer, RowsRead, Stage
from fedelm.federation.messages import Request, Sums
from fedelm.federation.responder import Exchange, Gate, Responder
from fedelm.federation.row_pass import Resources
from fedelm.federation.site import Site
from fedelm.federation.stream.site import FollowingSite, Quorum
from fedelm.tables.agreement import infer_task
from fedelm.tables.description import Column, Description
from fedelm.tables.names import require_column
from fedelm.tables.options import ColumnOptions, Disclosure, FileOptions
from fedelm.tables.sources import open_source
from fedelm.tables.survey import Survey, survey
from fedelm_sites.audit import AuditLog
from fedelm_sites.delivery import Delivery
from fedelm_sites.deployment import Deployment, EngineName
from fedelm_sites.guard import Guard, check_rows
from fedelm_sites.intake import FileIntake, folder_of
from fedelm_sites.overwriting import check_apart
from fedelm_sites.policy import Policy, read_policy

MIN_FOREIGN_SITES = 3
"""Of two sites, each could take its own part from a total and be left with the other's."""


@dataclass(frozen=True, kw_only=True)
class Post:
    """All that it takes to open one site. It is plain data, so an engine can hand it to another process."""

    name: str
    data: Path
    files: FileOptions = field(default_factory=FileOptions)
    resources: Resources = field(default_factory=Resources)
    served: bool = False
    """Whether `serve-site` hosts it. Files handed to `coordinate` are the user's own, and have no rules."""
    policy: Path | None = None
    audit: Path | None = None
    models: Path | None = None
    """The folder in which the site keeps each model that it receives."""
    state: Path | None = None
    """Given this folder, the site follows its data as it grows, and stores a stream's statistics there."""
    defaults: Policy = field(default_factory=Policy)
    """A served site's rules, where its policy file is silent."""

    def on(self, engine: EngineName) -> "Post":
        """With the engine's default rules. Flight is for sites under different owners."""
        if engine != "flight":
            return self
        return replace(self, defaults=replace(self.defaults, min_sites=MIN_FOREIGN_SITES))

    def rules(self) -> Policy | None:
        if self.policy:
            return read_policy(self.policy, self.defaults)
        return self.defaults if self.served else None


class _Gates(Gate):
    def __init__(self, gates: Sequence[Gate]) -> None:
        self._gates = gates

    def admit(self, request: Request) -> None:
        for gate in self._gates:
            gate.admit(request)

    def release(self, request: Request, answer: Sums | Description) -> None:
        for gate in self._gates:
            gate.release(request, answer)

    def record(self, exchange: Exchange) -> None:
        for gate in self._gates:
            gate.record(exchange)


class Host(Responder):
    """A site behind its policy and its audit log."""

    def __init__(self, post: Post, observer: Observer) -> None:
        policy = post.rules()
        site = _site(post, policy, lambda text: observer(Notice(f"Site {post.name}: {text}", warning=True)))

        def reopen() -> Site:
            return Site(open_source(post.data, post.files), resources=post.resources)

        self._delivery = Delivery(post.name, post.models, None if post.state else reopen, observer)
        gates: list[Gate] = [Guard(policy, site)] if policy else []
        if post.audit:
            gates.append(AuditLog(post.audit, post.name))
        if post.served:
            gates.append(self._delivery)
        super().__init__(post.name, site, _Gates(gates))

    def wait(self) -> None:
        """Wait until the site has scored the model that it last received. Call it before exiting."""
        self._delivery.wait()


def _site(post: Post, policy: Policy | None, notify: Callable[[str], None]) -> Site:
    disclosure = policy.disclosure if policy else None
    if post.state is None:
        source = open_source(post.data, post.files)
        return Site(source, disclosure=disclosure, resources=post.resources, notify=notify)
    return FollowingSite(
        FileIntake(post.data, post.files, folder_of(post.state, post.name), notify),
        quorum=Quorum(policy.min_sites, policy.min_rows) if policy else None,
        disclosure=disclosure,
        resources=post.resources,
        notify=notify,
    )


def open_site(post: Post, observer: Observer) -> Host:
    """The observer hears what is for the site's eyes alone, and may be called from another thread."""
    return Host(post, observer)


def check_post(post: Post) -> Policy | None:
    """Check all but the rows: a site that follows its data may have none yet, and sets bad files aside."""
    policy = post.rules()
    require(post.data.exists(), f"There is no file or folder {str(post.data)!r}. Check the path.")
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
