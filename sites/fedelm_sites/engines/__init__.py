"""The engines that carry requests to the sites and replies back.

Each is a module, or a package, named after `--engine` and imported only when chosen. It offers:

    connect(posts: Sequence[Post], deployment, observer) -> a context manager of a `Connection`
    serve(post: Post, deployment, observer) -> None

`posts` are the local files, and are empty when the sites are remote.
"""

from typing import Protocol

from fedelm.federation.primitive import Engine


class Connection(Engine, Protocol):
    def rejoin(self, seconds: float) -> bool:
        """After a `SiteLostError`, wait for the same sites to be back. No stale reply may arrive later."""
