"""What left the sites, in the catalogue's words."""

from fedelm.federation.protocol import messages  # noqa: F401  (It fills the catalogue.)
from fedelm.federation.protocol.catalogue import CATALOGUE, REQUESTS, Declaration
from fedelm.model.summary import Summary
from fedelm_cli.listings import Listing
from fedelm_cli.text import size


def traffic(summary: Summary) -> Listing:
    rows: list[tuple[str, ...]] = [
        (name, size(count), _shown(CATALOGUE[REQUESTS[name]], summary) if name in REQUESTS else "")
        for name, count in summary.bytes_by_request
    ]
    rows.append(("In all", size(summary.bytes_per_site), ""))
    return Listing("What left the sites", rows, ("Request", "Per site", "What the replies show"))


def _shown(entry: Declaration, summary: Summary) -> str:
    if summary.revealed is None and entry.extras:
        extras = [
            "If the settings called for them, also:",
            *(extra.reveals for extra in entry.extras.values()),
        ]
    else:
        extras = [
            extra.reveals
            for name, extra in entry.extras.items()
            if f"{entry.name}.{name}" in (summary.revealed or ())
        ]
    return " ".join([entry.reveals, *extras])
