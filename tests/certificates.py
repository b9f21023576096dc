"""TLS folders for Ray, as a user would make them with openssl."""

import shutil
import subprocess

import pytest


def tls_folder(folder, ip="127.0.0.1"):
    """A new authority, and one certificate from it."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed.")
    folder.mkdir()
    new = "openssl req -x509 -newkey rsa:2048 -nodes -days 365"
    script = (
        f"{new} -subj /CN=fedelm-ca -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem && "
        f"{new} -subj /CN=host -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE "
        f"-addext subjectAltName=IP:{ip},DNS:localhost -keyout key.pem -out cert.pem"
    )
    subprocess.run(["sh", "-c", script], cwd=folder, check=True, capture_output=True)
    return folder
