"""Opening a site, in whichever process an engine places it."""

from dataclasses import dataclass, field
from pathlib import Path

from fedelm.events import Notice, Observer
from fedelm.federation.responder import Responder
from fedelm.federation.row_pass import Resources
from fedelm.federation.site import Site
from fedelm.tables.options import FileOptions
from fedelm.tables.sources import open_source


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


def open_site(post: Post, observer: Observer) -> Responder:
    """The observer hears what is for the site's eyes alone."""
    site = Site(
        open_source(post.data, post.files),
        resources=post.resources,
        notify=lambda text: observer(Notice(text, warning=True)),
    )
    return Responder(post.name, site)
