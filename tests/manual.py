"""The fenced blocks of the manual.

A fence names its language. A second word, which readers do not see, says what `test_manual.py` does with it:

    sh, python          run
    toml study.toml     saved under that name, and loaded; so are run.toml, policy.toml and columns.json
    text output         its words must be among those that the page's examples have printed so far
    text                not code
    sh parse-only       needs other hosts, installs something or takes long, so its commands are only parsed
"""

import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from fedelm_cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@dataclass(frozen=True)
class Block:
    language: str
    mark: str
    text: str


def all_blocks(page):
    text = (ROOT / page).read_text()
    found = re.findall(r"^```(\w*) ?(.*)\n((?s:.*?))^```$", text, re.MULTILINE)
    assert 2 * len(found) == text.count("```"), f"{page} has a fence that is indented, or not closed."
    return [Block(*each) for each in found]


def blocks(page, language):
    return [block.text for block in all_blocks(page) if block.language == language]


def commands(block):
    """The words of each command in a shell example."""
    lines = block.replace("\\\n", "").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def run_in(folder, arguments):
    """The whole of a child process, whose home is that folder."""
    os.chdir(folder)
    os.environ["HOME"] = str(folder)
    sys.exit(main(arguments))


def opening(page):
    """The arguments of `fedelm` in a page's first two examples: the coordinator's, and the sites'."""
    examples = list(map(commands, blocks(page, "sh")[:2]))
    assert all(words[0] == "fedelm" for example in examples for words in example)
    return [[words[1:] for words in example] for example in examples]
