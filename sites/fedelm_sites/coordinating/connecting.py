"""Checking which sites a call names, and connecting to them on its engine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from fedelm.errors import require
from fedelm.events import Observer
from fedelm.federation.site.row_pass import Resources
from fedelm.optim.backend import Backend
from fedelm.options import MAX_SITES
from fedelm.tables.names import listing
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.sources import check_exists
from fedelm_sites import engines
from fedelm_sites.coordinating.session import Session
from fedelm_sites.deployment import Deployment
from fedelm_sites.hosting.config import SiteConfig, local_sites, paths_among, resources_of, sites_of
from fedelm_sites.hosting.site_log import with_detail
from fedelm_sites.settings import Settings


@contextmanager
def connected(
    sites: list[SiteConfig],
    settings: Settings,
    observer: Observer,
    out: Path | None = None,
    state: Path | None = None,
) -> Iterator[Session]:
    """Local sites write their own models beside `out`, and follow their data if they are given a `state`."""
    deployment = settings.deployment
    if deployment.address and deployment.site:
        deployment = replace(deployment, sites=len(deployment.site))
    _check_sites(sites, settings.files, deployment)
    out = out.absolute() if out and sites else None
    configs = local_sites(sites or sites_of(deployment.node_data or ()), settings.files, deployment)
    configs = [replace(config, state=state, out=out) for config in configs]
    if deployment.site and sites and deployment.engine != "mpi":
        _check_named(deployment, [site.name for site in sites])
        configs = [config for config in configs if config.name in deployment.site]
    engine = engines.named(deployment.engine)
    with with_detail(observer) as sorted_out, engine.connect(configs, deployment, sorted_out) as connection:
        if deployment.engine == "mpi" and deployment.site:
            _check_named(deployment, connection.sites)
            require(
                len(deployment.site) == len(connection.sites),
                "Every rank of an MPI job takes part: start it with only the sites that --site names.",
            )
        yield Session(connection, deployment, observer)


def _check_named(deployment: Deployment, sites: Sequence[str]) -> None:
    for name in deployment.site:
        require(name in sites, f"--site names {name!r}, and the sites are {listing(sites)}: check the name.")


def _check_sites(sites: list[SiteConfig], files: FileOptions, deployment: Deployment) -> None:
    require(
        len(sites) <= MAX_SITES,
        f"Each of the {len(sites):,} files would be a site, and a run takes {MAX_SITES:,}: "
        "put them into folders, each of which is one site.",
    )
    require(
        deployment.engine != "mpi" or len(paths_among(sites)) == len(sites),
        "--engine mpi would send a frame or a URL to another rank: give files, or use --engine inline.",
    )
    if deployment.address:
        require(
            not sites, "With --address the sites are remote: leave out the files, or leave out --address."
        )
        require(deployment.sites or deployment.node_data, "Say how many sites to wait for, with --sites N.")
        require(
            deployment.node_data or (files, resources_of(deployment)) == (FileOptions(), Resources()),
            "A remote site reads its own files on its own hardware: give such options to its serve-site.",
        )
    elif deployment.engine != "mpi":
        require(
            deployment.engine != "flight", "--engine flight is for remote sites: add --address and --sites."
        )
        require(
            not deployment.sites, "--sites counts remote sites: add --address HOST:PORT, or leave it out."
        )
        require(sites, "Give one data file for each site, or --address and --sites for remote sites.")
        check_exists(*paths_among(sites))
        Backend(deployment.device)
