"""Pairwise masks that hide each site's reply and cancel in the total.

Every two neighbours share an AES-256 key, from X25519 and HKDF, that lasts one conversation. For each reply,
one of them adds a counter-mode stream and the other subtracts it. The stream starts at a 128-bit hash of the
peers' keys and of every request for sums so far. So no mask recurs, and masks cancel only if all the sites
were asked for the same sums in the same order.

The sites stand in a ring, and each one's neighbours are the nearest on either side: a Harary graph, which
stays connected when any `NEIGHBOURS` - 1 sites are taken out. Each site derives the ring from the list of
keys, so the coordinator does not assign it.
"""

import hashlib
import hmac
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedelm.errors import ProtocolError
from fedelm.federation.protocol.exact import Digits

KEY_BYTES = 32
NEIGHBOURS = 32
"""The most sites that one masks with, so its work does not grow with the run. Up to 33, that is all pairs."""
_BLOCK_DIGITS = 2**15
"""Streams are added a block at a time, which stays in the processor's cache."""
_AES_BYTES = 16


def neighbours(key: bytes, keys: Sequence[bytes]) -> set[bytes]:
    """The keys of the sites that this one masks with. The relation is symmetric."""
    _, ring, places = _ring(tuple(keys))
    reach = range(-NEIGHBOURS // 2, NEIGHBOURS // 2 + 1)
    return {ring[(places[key] + step) % len(ring)] for step in reach} - {key}


@lru_cache(maxsize=1)  # The sites of one process all ask for the same.
def _ring(keys: tuple[bytes, ...]) -> tuple[bytes, list[bytes], dict[bytes, int]]:
    """A digest of all keys, their order and each one's place. No site can pick its place through its key."""
    context = b"fedelm masks" + hashlib.sha256(b"".join(sorted(keys))).digest()
    ring = sorted(keys, key=lambda key: hashlib.sha256(context + key).digest())
    return context, ring, {key: place for place, key in enumerate(ring)}


class Masks:
    """One site's masks for one conversation. Until it has met its peers it adds nothing."""

    def __init__(self) -> None:
        self._private_key = X25519PrivateKey.generate()
        self.public_key = self._private_key.public_key().public_bytes_raw()
        self._streams: list[tuple[np.ufunc, CipherContext]] = []
        self._history = b""

    def meet(self, keys: Sequence[bytes]) -> None:
        """Agree a secret with each neighbour. The secrets depend on the whole set, so no subset cancels."""
        context, _, places = _ring(tuple(keys))
        if self.public_key not in places or len(places) != len(keys):
            raise ProtocolError("The list of peers' keys lacks this site's, or repeats one.")
        self._history = context
        for key in neighbours(self.public_key, keys):
            try:
                shared = self._private_key.exchange(X25519PublicKey.from_public_bytes(key))
            except ValueError:
                raise ProtocolError("A peer's public key is not valid.") from None
            # Several encodings of a point give one shared value, so the pair's own bytes go in too.
            pair = b"".join(sorted((self.public_key, key)))
            secret = HKDF(SHA256(), length=KEY_BYTES, salt=None, info=context + pair).derive(shared)
            stream = Cipher(algorithms.AES256(secret), modes.CTR(bytes(_AES_BYTES))).encryptor()
            self._streams.append((np.add if self.public_key < key else np.subtract, stream))

    def bind(self, request: bytes) -> None:
        """Make all later masks depend on this request."""
        if self._streams:
            self._history = hmac.digest(self._history, request, "sha256")

    def add_to(self, digits: Digits) -> None:
        """Mask a vector of 32-bit digits in place. Their carries are left for `FixedPoint.carried`."""
        if not self._streams:
            return
        self.bind(b"")
        zeros = memoryview(bytes(4 * min(digits.size, _BLOCK_DIGITS)))
        buffer = bytearray(len(zeros) + _AES_BYTES)  # `update_into` asks for a block to spare.
        mask = np.frombuffer(buffer, "<u4")
        for _, stream in self._streams:
            stream.reset_nonce(self._history[:_AES_BYTES])
        for start in range(0, digits.size, _BLOCK_DIGITS):
            part = digits[start : start + _BLOCK_DIGITS]
            for combine, stream in self._streams:
                stream.update_into(zeros[: 4 * part.size], buffer)
                combine(part, mask[: part.size], out=part)
