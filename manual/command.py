"""Writes the entry of each subcommand, from what `--help` shows."""

import inspect
import re

import click

from apexq_console.main import main


def commands_text(problems: list[str]) -> str:
    root = click.Context(main, info_name="apexq")
    commands = sorted(main.commands.items())
    rows = [
        f"| [`{name}`](#apexq-{name}) | {command.get_short_help_str(200)} |"
        for name, command in commands
    ]
    parts = ["\n".join(["| Command | What it does |", "|---|---|", *rows])]
    parts.append(_entry(root, problems))
    parts += [_entry(click.Context(command, root, name), problems) for name, command in commands]
    return "\n\n".join(parts)


def _entry(context: click.Context, problems: list[str]) -> str:
    command, name = context.command, context.command_path
    usage = " ".join([name, *command.collect_usage_pieces(context)])
    text, items = inspect.cleandoc(command.help or ""), []
    if not text:
        problems.append(f"{name} has no help.")
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            if not parameter.help:
                problems.append(f"{name} {parameter.opts[0]} has no help.")
            term, about = parameter.get_help_record(context) or ("", "")
            term = term.replace("|", " | ").replace("INTEGER RANGE", "INTEGER")
            about += " You can give it several times." * parameter.multiple
            items.append(f"- `{term}`: {_as_markdown(about)}")
        else:
            words = re.findall(r"[A-Z_]+", parameter.make_metavar(context))
            problems += [f"{name} does not explain {word}." for word in words if word not in text]
    parts = [f"## `{name}`", f"```text\n{usage}\n```", _as_markdown(text), "\n".join(items)]
    return "\n\n".join(filter(None, parts))


def _as_markdown(text: str) -> str:
    """Puts options and arguments in code type, and click's notes in brackets into words."""
    text = re.sub(r" *\[((?:default|required|\d|x)[^]]*)\]", _note, text)
    code = r"`[^`]*`|(--[a-z][a-z-]*|\b(?!JSON|IANA|CPU|URL|SIGTERM)[A-Z][A-Z_=]{2,}\b)"
    return re.sub(code, lambda found: f"`{found[1]}`" if found[1] else found[0], text)


def _note(found: re.Match[str]) -> str:
    text = found[1].replace("required", "It is required").replace("default:", "Default:")
    text = re.sub(r"(\d+)<=x<=(\d+)", lambda ends: f"From {ends[1]} to {int(ends[2]):,}", text)
    return " " + re.sub(r"x>=(\d+)", r"At least \1", text).replace("; ", ". ") + "."
