"""Hosting sites, and training across them."""

from typing import TYPE_CHECKING

from fedelm.lazy import on_first_use

if TYPE_CHECKING:
    from fedelm_sites.coordinating.following import follow
    from fedelm_sites.coordinating.runs import describe, evaluate, explain, run_study, train
    from fedelm_sites.engines.flight.enrolment import Authority
    from fedelm_sites.hosting.logbook import audit
    from fedelm_sites.hosting.offline import adapt
    from fedelm_sites.hosting.serving import serve
else:
    __getattr__ = on_first_use(
        __name__,
        Authority="engines.flight.enrolment",
        adapt="hosting.offline",
        audit="hosting.logbook",
        describe="coordinating.runs",
        evaluate="coordinating.runs",
        explain="coordinating.runs",
        follow="coordinating.following",
        run_study="coordinating.runs",
        serve="hosting.serving",
        train="coordinating.runs",
    )

__all__ = ["Authority", "adapt", "audit", "describe", "evaluate", "explain", "follow", "serve", "train"]
__all__ += ["run_study"]
