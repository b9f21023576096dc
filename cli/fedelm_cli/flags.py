"""A command's flags, made from the definitions of the library's options."""

from collections.abc import Callable, Collection
from dataclasses import MISSING, dataclass
from importlib import import_module
from importlib.util import find_spec
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, cast, get_origin

import typer
from typer.core import TyperArgument, TyperCommand

from fedelm.errors import InputError
from fedelm.options.definition import Group, Option, by_name
from fedelm.options.reading import read_toml
from fedelm.spelling import flag
from fedelm_cli.text import printable
from fedelm_sites.engines import divert_site_ranks


@dataclass(frozen=True)
class Command:
    help: str
    arguments: list[Parameter]
    groups: list[Group]
    first: Collection[str] = ()
    """The options that a first study needs. If there are any, the others need `--help-all`."""

    def callback(self, name: str) -> Callable[..., None]:
        """The command's function gets the options that a flag or its `config` gives, and a default `out`."""
        options = by_name(*self.groups)

        def run(help_all: bool = False, **typed: Any) -> None:
            values = {key: value for key, value in typed.items() if value is not None}
            values |= {key: each.split(values[key]) for key, each in options.items() if key in values}
            if "config" in values:
                values = _configured(values, options, name)
            if "config" in options:  # Only a coordinator's commands have one.
                divert_site_ranks(values.get("engine"))
                values.setdefault("data", [])
            if "out" in options:
                values.setdefault("out", options["out"].default)
            # Only now is the code imported, so that the help is quick.
            module = name if find_spec(f"fedelm_cli.commands.{name}") else "calls"
            getattr(import_module(f"fedelm_cli.commands.{module}"), name.replace("-", "_"))(**values)

        flags = [_flag(each, bool(self.first) and each.name not in self.first) for each in options.values()]
        if self.first:
            every = typer.Option("--help-all", help="Show every flag.", callback=_help_all, is_eager=True)
            flags.append(_parameter("help_all", bool, every))
        # Typer reads a command's parameters from its signature, but would prefer the annotations.
        run.__annotations__ = {}
        vars(run)["__signature__"] = Signature([*self.arguments, *flags])
        return run


def argument(name: str, metavar: str, help: str, kind: Any = Path, parser: Any = None) -> Parameter:
    """A list may be left out."""
    declared = typer.Argument(metavar=metavar, help=help, parser=parser)
    return _parameter(name, kind, declared, None if get_origin(kind) is list else Parameter.empty)


def _flag(option: Option, hidden: bool) -> Parameter:
    name, default = flag(option.name), option.default
    help = option.help + " Repeatable." * (option.repeatable and not option.commas)
    if option.shown or (default and default is not MISSING):
        help += f"  [default: {option.shown or ('on' if default is True else default)}]"
    kind = str if option.commas else Path if option.is_path else option.kind
    declared = typer.Option(
        f"{name}/--no-{name[2:]}" if default is True else name,
        help=help,
        metavar=option.metavar,
        show_default=False,
        hidden=hidden,
        rich_help_panel=option.section,
    )
    return _parameter(option.name, list[str] if option.repeatable else kind, declared)


def _parameter(name: str, kind: Any, declared: object, default: object = None) -> Parameter:
    annotation = cast(Any, Annotated)[kind | None, declared]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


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
    return values | flags | {"data": flags.get("data") or data_in(path, written)}


class SectionedCommand(TyperCommand):
    """Plain help with a section per group. Typer's own sections need Rich, which is slow to import."""

    def collect_usage_pieces(self, ctx: Any) -> list[Any]:
        arguments = [item for item in self.params if isinstance(item, TyperArgument)]
        return [*(item.metavar if item.required else f"[{item.metavar}]" for item in arguments), "[OPTIONS]"]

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
