"""`--config`: a command's flags, read from a TOML file. Those on the command line win."""

import inspect
import tomllib
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from fedelm.errors import InputError, require

_ONE_COMMANDS_OWN = ("report", "json")
"""These are `coordinate`'s, so that `evaluate` does not replace the training's report."""


def apply_config(context: typer.Context, path: Path | None) -> Path | None:
    """Make the file's values the defaults, so that Typer parses and checks them as it does flags.

    One file serves a whole study, so a command passes over the options of the others, and the table [study].
    """
    if path is None:
        return None
    from fedelm.tables.names import suggest

    assert context.command.callback
    declared = inspect.signature(context.command.callback).parameters
    parameters = {
        spelling.removeprefix("--"): parameter
        for parameter in context.command.params
        for spelling in (*parameter.opts, *parameter.secondary_opts)
        if parameter.name != "config"
    }
    siblings = getattr(context.find_root().command, "commands", {}).values()
    known = {
        spelling.removeprefix("--")
        for command in siblings
        if any(parameter.name == "config" for parameter in command.params)
        for parameter in command.params
        for spelling in (*parameter.opts, *parameter.secondary_opts)
    } - {"config"}
    defaults: dict[str, object] = {}
    written = _read(path)
    if context.command.name == "evaluate" and "epsilon" not in written:
        written.pop("group", None)  # There it only says whom the noise protects.
    for key, value in written.items():
        flag = key.replace("_", "-")
        if key == "study" and isinstance(value, dict):
            continue
        if (flag in known and flag not in parameters) or (
            flag in _ONE_COMMANDS_OWN and context.command.name != "coordinate"
        ):
            continue
        if flag not in parameters:
            hint = suggest(flag, sorted(known), noun="options")
            raise InputError(f"{path}: there is no option {key!r}. {hint}")
        parameter = parameters[flag]
        name, kind = str(parameter.name), declared[str(parameter.name)].annotation
        require(name not in defaults, f"{path} sets {key!r} twice, in two spellings. Remove one.")
        if _mentions(kind, bool):
            require(isinstance(value, bool), f"{path}: {key} must be true or false.")
            defaults[name] = value != (f"--{flag}" in parameter.secondary_opts)
            continue
        items = value if isinstance(value, list) else [value]
        require(not any(isinstance(item, dict | list) for item in items), f"{path}: {key} cannot be nested.")
        texts = [str(path.parent / Path(str(i)).expanduser() if _mentions(kind, Path) else i) for i in items]
        defaults[name] = texts if parameter.multiple or parameter.nargs == -1 else ",".join(texts)
    context.default_map = defaults
    return path


ConfigPath = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Read these same options from a TOML file. Flags override it.",
        callback=apply_config,
        is_eager=True,
    ),
]


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise InputError(f'{path} is not TOML in UTF-8: {error}. A line looks like target = "y".') from None


def _mentions(annotation: object, kind: type) -> bool:
    return annotation is kind or any(_mentions(part, kind) for part in get_args(annotation))
