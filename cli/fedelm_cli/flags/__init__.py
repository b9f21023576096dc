"""Flags that are declared once and shared by several commands.

A command decorated with `@taking(...)` receives them in its `**options`, named as the fields of the
library's option classes. Only those that the user gave arrive, so every default has one home, the library.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand

Command = Callable[..., None]


@dataclass(frozen=True)
class Flag:
    name: str
    """The keyword that the command receives."""
    kind: Any
    """What Typer parses: `int`, `Path`, a `Literal`, `list[str]` for a repeatable flag, and so on."""
    help: str
    metavar: str | None = None
    default: object = None
    """The library's default, only to be shown in the help."""
    spelling: str | None = None
    """By default `--name`. A switch that is on by default is spelled `--name/--no-name`."""
    convert: Callable[[Any], object] | None = None
    """From what Typer parsed to what the library takes."""

    def parameter(self, section: str) -> inspect.Parameter:
        option = typer.Option(
            self.spelling or f"--{self.name.replace('_', '-')}",
            help=self.help if self.default is None else f"{self.help}  [default: {self.default}]",
            metavar=self.metavar,
            show_default=False,
            rich_help_panel=section,
        )
        annotated: Any = Annotated
        annotation = annotated[self.kind | None, option]
        return inspect.Parameter(
            self.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )


class Group:
    """Flags that the help lists under one title. Groups with the same title share a section."""

    def __init__(self, title: str, *flags: Flag) -> None:
        self.title, self.flags = title, flags


def taking(*groups: Group) -> Callable[[Command], Command]:
    flags = [flag for group in groups for flag in group.flags]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**values: Any) -> None:
            for flag in flags:
                if (value := values.pop(flag.name)) is not None:
                    values[flag.name] = flag.convert(value) if flag.convert else value
            command(**values)

        own = [
            item for item in inspect.signature(command).parameters.values() if item.kind != item.VAR_KEYWORD
        ]
        shared = [flag.parameter(group.title) for group in groups for flag in group.flags]
        # Typer reads a command's parameters from its signature.
        vars(with_flags)["__signature__"] = inspect.Signature([*own, *shared])
        return with_flags

    return decorate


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
