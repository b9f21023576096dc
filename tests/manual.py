"""The examples of the manual, for the tests that run them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(block):
    """The words of each command in a shell example."""
    lines = block.replace("\\\n", "").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def opening(page):
    """The arguments of `fedelm` in a page's first two examples: the coordinator's, and the sites'."""
    examples = list(map(commands, blocks(page, "sh")[:2]))
    assert all(words[0] == "fedelm" for example in examples for words in example)
    return [[words[1:] for words in example] for example in examples]
