"""Arrow Flight over mutual TLS, for sites under different owners. A site dials out, and opens no port."""

import os

# gRPC reads this as it loads. It would print a line for each failed handshake, which fedelm explains itself.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

from fedelm_sites.engines.flight.coordinator import connect
from fedelm_sites.engines.flight.site import serve

__all__ = ["connect", "serve"]
