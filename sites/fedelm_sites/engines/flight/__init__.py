"""Arrow Flight over mutual TLS, for sites under different owners. A site dials out, and opens no port."""

import os
from typing import TYPE_CHECKING

from fedelm.lazy import on_first_use

# gRPC reads this as it loads. It would print a line for each failed handshake, which fedelm explains itself.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

if TYPE_CHECKING:
    from fedelm_sites.engines.flight.coordinator import connect
    from fedelm_sites.engines.flight.site import serve
else:
    __getattr__ = on_first_use(__name__, connect="coordinator", serve="site")

__all__ = ["connect", "serve"]
