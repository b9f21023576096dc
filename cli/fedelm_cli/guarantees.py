"""A guarantee of differential privacy, in words and in JSON."""

from typing import Any

from fedelm.model.private import Guarantee
from fedelm_cli.text import some

NOISE = "95% interval for the noise"


def guarantee_of(privacy: Guarantee) -> str:
    unit = f"each {some(privacy.unit)} at a site" if privacy.unit else "each row"
    trust = f"if {privacy.honest_sites} of the {privacy.sites} sites add their noise and keep it secret"
    return (
        f"epsilon {privacy.epsilon:g}, delta {privacy.delta:g}, for {unit}, "
        f"{trust if privacy.honest_sites > 1 else 'by the noise of its own site alone'}"
    )


def notes(privacy: Guarantee | None) -> list[str]:
    return [f"Every figure has noise, for differential privacy: {guarantee_of(privacy)}."] if privacy else []


def record(privacy: Guarantee | None) -> dict[str, Any]:
    return {"epsilon": privacy and privacy.epsilon, "delta": privacy and privacy.delta, "privacy": privacy}
