"""`fedelm serve-site`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fedelm_cli.flags import taking
from fedelm_cli.flags.columns import split_at_commas
from fedelm_cli.flags.deployment import SITE
from fedelm_cli.flags.files import FILES
from fedelm_cli.flags.streaming import FOLLOWING_SITE


@taking(SITE, FOLLOWING_SITE, FILES)
def serve_site(
    data: Annotated[Path, Argument(metavar="DATA", help="This site's file, or folder of files.")],
    name: Annotated[str | None, Option("--name", metavar="NAME", help="What to call this site.")] = None,
    policy: Annotated[Path | None, Option(metavar="FILE", help="This site's rules, in TOML.")] = None,
    study: Annotated[
        Path | None, Option(metavar="FILE", help="Serve only this study: the coordinator's --config file.")
    ] = None,
    audit: Annotated[Path | None, Option(metavar="FILE", help="Log what leaves, as JSON Lines.")] = None,
    models: Annotated[Path, Option(metavar="FOLDER", help="Where to keep finished models.")] = Path(
        "fedelm-models"
    ),
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what the site would announce, and send nothing.")
    ] = False,
    target: Annotated[
        list[str] | None, Option(metavar="COL", help="With --dry-run, show this target's classes.")
    ] = None,
    positive: Annotated[
        list[str] | None,
        Option(metavar="LABEL,...", help="With --dry-run and --target, the labels of class 1."),
    ] = None,
    dictionary: Annotated[
        Path | None,
        Option(metavar="FILE", help="Check the data against this dictionary, and list every breach."),
    ] = None,
    write_dictionary: Annotated[
        Path | None, Option(metavar="FILE", help="With --dry-run, write a first dictionary.")
    ] = None,
    **options: Any,
) -> None:
    """Offer this host's data to a coordinator."""
    from fedelm_cli.terminal import watching
    from fedelm_sites import serve

    with watching(timed=not dry_run) as terminal:
        serve(
            data,
            name=name,
            policy=policy,
            study=study,
            audit=audit,
            models=models,
            dry_run=dry_run,
            target=target or (),
            positive=split_at_commas(positive or []),
            dictionary=dictionary,
            write_dictionary=write_dictionary,
            observer=terminal,
            **options,
        )
