"""The coordinator's certificate authority, and the file with which it admits one site."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote, unquote

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedelm.errors import InputError, require
from fedelm.formats.storage import check_writable, replacing, store
from fedelm.tables.account import counted
from fedelm_sites.deployment import Location
from fedelm_sites.engines.certificates import Certified, pem

FORMAT_VERSION = 1
COORDINATOR_NAME = "coordinator.fedelm.invalid"
"""What a site expects the coordinator's certificate to say, so that an enrolment holds at any address."""
AUTHORITY_DAYS = 20 * 365
MAX_DAYS = 10 * 365
NOTICE = timedelta(days=30)
"""How long before its end an enrolment is warned of."""

_NAME = re.compile(r"\w([\w .-]*\w)?")
_MAX_NAME_BYTES = 64
"""The limit of X.509 on a common name."""
_MAX_FILE_BYTES = 2**16


class Credentials(Certified):
    """As a file: a site's enrolment, or the authority's own."""

    @classmethod
    def read(cls, path: Path, kind: str) -> "Credentials":
        try:
            with path.open("rb") as file:
                text = file.read(_MAX_FILE_BYTES)
        except OSError as error:
            raise InputError(f"Cannot read the {kind} {path}: {error.strerror}. Check --{kind}.") from None
        header = re.search(rb"fedelm %b, version (\d{1,9})" % kind.encode(), text)
        require(
            not header or int(header[1]) <= FORMAT_VERSION,
            f"{path} is from a newer fedelm: upgrade this one.",
        )
        with suppress(ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
            key = serialization.load_pem_private_key(text, password=None)
            certificate, authority = x509.load_pem_x509_certificates(text)
            certificate.verify_directly_issued_by(authority)
            matching = key.public_key() == certificate.public_key()
            if header and matching and isinstance(key, ec.EllipticCurvePrivateKey):
                return cls(key, certificate, authority)
        raise InputError(f"{path} is damaged, or is not an {kind} that `fedelm enrol` wrote: copy it again.")

    def as_file(self, kind: str) -> bytes:
        header = f"fedelm {kind}, version {FORMAT_VERSION}. It holds a private key: keep it secret.\n"
        return header.encode() + self.key_pem + pem(self.certificate) + pem(self.authority)

    @property
    def name(self) -> str:
        return str(self.certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value)

    def check_current(self) -> None:
        require(
            not expired(self.certificate),
            f"The certificate of site {self.name} expired on {self.certificate.not_valid_after_utc.date()}: "
            "ask the coordinator to enrol it again.",
        )

    def reminder(self, now: datetime) -> str | None:
        """The text changes once a day, as the end draws near."""
        end = self.certificate.not_valid_after_utc
        if not timedelta(0) < end - now < NOTICE:
            return None
        left = counted((end - now).days + 1, "day")
        return (
            f"This site's enrolment expires on {end.date()}, within {left}. Ask the coordinator for "
            f"`fedelm enrol {self.name} --replace`, and restart the site with the new file."
        )


class Authority:
    """A folder with `authority.pem`, and in `sites/` the one valid certificate of each enrolled site."""

    def __init__(self, folder: Location, *, create: bool = False) -> None:
        self._folder = Path(folder).expanduser()
        path = self._folder / "authority.pem"
        if create and not path.exists():
            _create(path)
        require(
            path.exists(),
            f"No site is enrolled in {folder}: run `fedelm enrol NAME` for each, or check --authority.",
        )
        self._own = Credentials.read(path, "authority")

    @property
    def sites(self) -> list[str]:
        """Those that can join today."""
        names = sorted(path.stem for path in (self._folder / "sites").glob("*.pem"))
        return [name for name in names if (issued := self._issued(name)) and not expired(issued)]

    def enrol(self, name: str, out: Location, *, days: int = 365, replace: bool = False) -> Credentials:
        """Write the file for one site. With `replace`, the site's earlier file stops working."""
        _check_name(name)
        require(1 <= days <= MAX_DAYS, f"--days must lie between 1 and {MAX_DAYS:,}.")
        require(
            replace or name not in self.sites,
            f"Site {name} is enrolled already: add --replace, after which its present file is refused.",
        )
        out = Path(out).expanduser()
        check_writable(out)
        require(
            not out.exists() or _is_enrolment_of(name, out), f"{out} exists: move it, or give another --out."
        )
        credentials = _issue(name, self._own, days)
        with replacing(out, private=True) as draft, replacing(self._record(name)) as record:
            draft.write_bytes(credentials.as_file("enrolment"))
            record.write_bytes(pem(credentials.certificate))
        return credentials

    def revoke(self, name: str) -> None:
        enrolled = ", ".join(self.sites) or "none"
        require(self._issued(name), f"No site {name!r} is enrolled in {self._folder}. These are: {enrolled}.")
        self._record(name).unlink()

    def coordinator(self) -> Credentials:
        """A certificate for one coordinator's process. Its key is never stored."""
        return _issue(COORDINATOR_NAME, self._own, MAX_DAYS, serves=True)

    def current(self, identity: bytes) -> x509.Certificate | None:
        """The certificate of an identity that TLS has verified, unless it was withdrawn."""
        issued = self._issued(name := name_in(identity))
        return issued if issued and _identity(name, issued.serial_number).encode() == identity else None

    def _record(self, name: str) -> Path:
        return self._folder / "sites" / f"{name}.pem"

    def _issued(self, name: str) -> x509.Certificate | None:
        with suppress(OSError, ValueError):
            _check_name(name)
            return x509.load_pem_x509_certificate(self._record(name).read_bytes())
        return None


def _check_name(name: str) -> None:
    require(
        _NAME.fullmatch(name) and len(name.encode()) <= _MAX_NAME_BYTES,
        f"A site's name is up to {_MAX_NAME_BYTES} letters and digits, with any spaces, dots or dashes "
        f"inside it, and {name!r} is not.",
    )


def expired(certificate: x509.Certificate) -> bool:
    return certificate.not_valid_after_utc < datetime.now(UTC)


def _is_enrolment_of(name: str, path: Path) -> bool:
    with suppress(InputError):
        return Credentials.read(path, "enrolment").name == name
    return False


def _create(path: Path) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path.parent / "sites").mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create {path}: {error.strerror}. Check --authority.") from None
    store(path, Credentials.issue("fedelm authority", None, AUTHORITY_DAYS).as_file("authority"))


def _identity(name: str, serial: int) -> str:
    """All that Flight shows of a certificate. The serial tells a replaced one from its successor."""
    return f"urn:fedelm:{serial:x}:{quote(name)}"


def name_in(identity: bytes) -> str:
    return unquote(identity.rpartition(b":")[2])


def _issue(name: str, issuer: Credentials, days: int, *, serves: bool = False) -> Credentials:
    """A site's certificate cannot serve, so no site can pose as the coordinator."""
    serial = x509.random_serial_number()
    usage = x509.ExtendedKeyUsage(
        [ExtendedKeyUsageOID.SERVER_AUTH if serves else ExtendedKeyUsageOID.CLIENT_AUTH]
    )
    known_as = x509.DNSName(name) if serves else x509.UniformResourceIdentifier(_identity(name, serial))
    return Credentials.issue(
        name, issuer, days, usage, x509.SubjectAlternativeName([known_as]), serial=serial
    )
