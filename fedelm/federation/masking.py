"""Pairwise masks that hide each site's reply and cancel in the total.

Every two sites share a secret, from X25519 and HKDF. One adds its ChaCha20 stream to the reply and the
other subtracts it. Keys last one epoch, and each masked array takes the next nonce, so no mask recurs.
"""

import hashlib
from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedelm.errors import ProtocolError
from fedelm.federation.exact import Digits, FixedPoint


class Masks:
    """One site's masks for one epoch. Until it has met its peers it adds nothing."""

    def __init__(self) -> None:
        self._private_key = X25519PrivateKey.generate()
        self.public_key = self._private_key.public_key().public_bytes_raw()
        self._secrets: list[tuple[bool, bytes]] = []
        self._used = 0

    def meet(self, keys: Sequence[bytes]) -> None:
        """Agree a secret with each other site. The secrets depend on the whole set, so no subset cancels."""
        if self.public_key not in keys or len(set(keys)) != len(keys):
            raise ProtocolError("The list of peers' keys lacks this site's, or repeats one.")
        context = b"fedelm masks" + hashlib.sha256(b"".join(sorted(keys))).digest()
        for key in set(keys) - {self.public_key}:
            try:
                shared = self._private_key.exchange(X25519PublicKey.from_public_bytes(key))
            except ValueError:
                raise ProtocolError("A peer's public key is not valid.") from None
            secret = HKDF(SHA256(), length=32, salt=None, info=context).derive(shared)
            self._secrets.append((self.public_key < key, secret))

    def add_to(self, digits: Digits, form: FixedPoint) -> None:
        # The first four bytes of this cipher's nonce are its block counter.
        nonce = bytes(4) + self._used.to_bytes(12, "little")
        self._used += 1
        zeros = bytes(form.size(digits.shape[1]))
        for adds, secret in self._secrets:
            mask = form.unpack(Cipher(algorithms.ChaCha20(secret, nonce), None).encryptor().update(zeros))
            if adds:
                digits += mask
            else:
                digits -= mask
