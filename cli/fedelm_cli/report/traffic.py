"""What left the sites, in the catalogue's words."""

from fedelm.federation.protocol import wire  # noqa: F401  (It fills the catalogue.)
from fedelm.federation.protocol.catalogue import CATALOGUE, REQUESTS, Declaration
from fedelm.model.summary import Evaluation, Summary
from fedelm_cli.listings import Listing
from fedelm_cli.text import size


def traffic(title: str, run: Summary | Evaluation) -> Listing:
    rows = [
        (name, size(count), _shown(CATALOGUE[REQUESTS[name]], run.revealed) if name in REQUESTS else "")
        for name, count in run.bytes_by_request
    ]
    rows.append(("In all", size(sum(count for _, count in run.bytes_by_request)), ""))
    return Listing(title, rows, ("Request", "Per site", "What the replies show"), numeric=False)


def _shown(entry: Declaration, revealed: tuple[str, ...] | None) -> str:
    sent = [own.reveals for name, own in entry.extras.items() if f"{entry.name}.{name}" in (revealed or ())]
    if revealed is None and entry.extras:
        sent = ["If the settings called for them, also:", *(extra.reveals for extra in entry.extras.values())]
    return " ".join([entry.reveals, *sent])
