"""Sites as Ray actors: embedded on this host, or across hosts.

Ray never runs in the caller's process, whose environment, signals and terminal it would take over:

    caller (`coordinator`, `site`)  -  `keeper`  -  `driver`  -  Ray's own processes  -  `actor`

`process` is the caller's hold on all of these, and `cluster` plans its node when there are other hosts.
"""

from fedelm_sites.engines.ray.coordinator import connect
from fedelm_sites.engines.ray.site import serve

__all__ = ["connect", "serve"]
