"""MkDocs hooks: the pages that are made from the README and from the command, so that neither is copied."""

from html import escape
from pathlib import Path

import typer
from mkdocs.structure.files import File

from spikewise.cli.app import main

ROOT = Path(__file__).parents[1]
FROM_ROOT = {"index.md": "README.md", "CONTRIBUTING.md": "CONTRIBUTING.md", "CHANGELOG.md": "CHANGELOG.md"}


def on_files(files, config):
    for page, source in FROM_ROOT.items():
        text = (ROOT / source).read_text(encoding="utf-8")
        files.append(File.generated(config, page, content=text.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "commands.md":
        return markdown
    commands = typer.main.get_command(main).commands
    return "\n\n".join([markdown, *(describe(name, command) for name, command in commands.items())])


def describe(name, command):
    context = typer.Context(command, info_name=name)
    text, _, example = command.help.partition("Example: ")
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    rows = [f"| {as_code(usage)} | {as_markdown(meaning)} |" for usage, meaning in records]
    table = "\n".join(["| argument or option | meaning |", "|---|---|", *rows])
    return f"## {name}\n\n{as_markdown(text)}\n```sh\n{example}\n```\n\n{table}"


def as_code(usage):
    """On one line, and with no bar to end the table's cell."""
    return f'<code style="white-space: nowrap">{escape(usage).replace("|", "&#124;")}</code>'


def as_markdown(text):
    return escape(text, quote=False).replace("[", r"\[")
