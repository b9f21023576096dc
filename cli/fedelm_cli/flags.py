"""A command's flags, made from the definitions of the library's options."""

import functools
import inspect
from collections.abc import Callable, Collection
from dataclasses import MISSING, replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand

from fedelm.errors import InputError
from fedelm.options import TrainingOptions
from fedelm.options.definition import Group, Option, by_name
from fedelm.options.reading import read_toml
from fedelm.spelling import flag
from fedelm.tables.locations import located
from fedelm_cli.text import printable

Command = Callable[..., None]

Horizon = Annotated[
    float | None, typer.Option(metavar="T", help="For a time to an event, give the risk of it by this time.")
]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file, as written by coordinate.")]
SitePaths = Annotated[
    list[Any] | None,
    typer.Argument(
        metavar="DATA...",
        parser=located,
        help="A file, folder or database for each local site.",
    ),
]
Data = Annotated[
    Any, typer.Argument(metavar="DATA", parser=located, help="A file, a folder, or a PostgreSQL URL.")
]
ConfigPath = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Read these options from a TOML file. Flags override it.")
]
WHERE = [replace(TrainingOptions.OPTIONS["where"], section="The cohort")]


def taking(*groups: Group, first: Collection[str] = ()) -> Callable[[Command], Command]:
    """The command gets these options as keywords: only those that a flag or its `config` file gives.

    Its keyword-only parameters take some of them by name. If some are `first`, the others need `--help-all`.
    """
    options = by_name(*groups)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(help_all: bool = False, **values: Any) -> None:
            for name, option in options.items():
                if (value := values.pop(name)) is not None:
                    values[name] = option.split(value)
            if values.get("config"):
                values = _configured(values, options, command.__name__)
            command(**values)

        own = inspect.signature(command).parameters.values()
        parameters = [each for each in own if each.kind == each.POSITIONAL_OR_KEYWORD]
        parameters += [_flag(each, bool(first) and name not in first) for name, each in options.items()]
        if first:
            every = typer.Option("--help-all", help="Show every flag.", callback=_help_all, is_eager=True)
            parameters.append(_parameter("help_all", bool, every))
        # Typer reads a command's parameters from its signature, but would prefer the wrapped annotations.
        with_flags.__annotations__ = {}
        vars(with_flags)["__signature__"] = inspect.Signature(parameters)
        return with_flags

    return decorate


def _flag(option: Option, hidden: bool) -> inspect.Parameter:
    name, default = flag(option.name), option.default
    help = option.help + " Repeatable." * (option.repeatable and not option.commas)
    if option.shown or (default and default is not MISSING):
        help += f"  [default: {option.shown or ('on' if default is True else default)}]"
    kind = (
        list[str] if option.repeatable else str if option.commas else Path if option.is_path else option.kind
    )
    declared = typer.Option(
        f"{name}/--no-{name[2:]}" if default is True else name,
        help=help,
        metavar=option.metavar,
        show_default=False,
        hidden=hidden,
        rich_help_panel=option.section,
    )
    return _parameter(option.name, kind, declared)


def _parameter(name: str, kind: Any, declared: object) -> inspect.Parameter:
    annotated: Any = Annotated
    annotation = annotated[kind | None, declared]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _help_all(context: typer.Context, wanted: bool | None) -> None:
    if wanted:
        for parameter in context.command.params:
            vars(parameter)["hidden"] = False
        typer.echo(context.get_help())
        raise typer.Exit


def _configured(flags: dict[str, Any], own: Collection[str], command: str) -> dict[str, Any]:
    """One file serves a whole study, so a command passes over the options of the others."""
    from fedelm_sites.settings import data_in, study_options

    path = flags["config"]
    _, written = read_toml(path, "--config")
    try:
        values = study_options(path, written)
    except InputError as error:
        raise InputError(f"{path}: {error.message}") from None
    implied = [
        f"{flag(name)} {values[name]}" for name in ("layer", "loss") if name in values.keys() - written
    ]
    if implied and command == "coordinate":
        note = f"{path} is a study of version 1, which implies {' '.join(implied)}."
        typer.echo(printable(f"{note} For today's defaults, put version = 2 under [study]."), err=True)
    # `evaluate` must not replace the training's report, and its `group` only says whom the noise protects.
    others = ["report", "json"] * (command != "coordinate")
    others += ["group"] * (command == "evaluate" and "epsilon" not in values)
    values = {name: value for name, value in values.items() if name in own and name not in others}
    return values | flags | {"data": flags["data"] or data_in(path, written)}


class SectionedCommand(TyperCommand):
    """Plain help with a section per group. Typer's own sections need Rich, which is slow to import."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [item for item in self.params if isinstance(item, TyperArgument)]
        return [
            *(f"{item.metavar}" if item.required else f"[{item.metavar}]" for item in arguments),
            "[OPTIONS]",
        ]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, TyperArgument):
                sections.setdefault("Arguments", []).append((parameter.metavar or "", parameter.help or ""))
            elif record := parameter.get_help_record(ctx):
                title = getattr(parameter, "rich_help_panel", None) or "Options"
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)
