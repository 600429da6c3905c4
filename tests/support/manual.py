"""The manual's pages, read as blocks, commands and links."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
_FENCE = re.compile(r"^( *)(```+|~~~+) *(\S*)\n(.*?)^\1\2$", re.M | re.S)


@dataclass(frozen=True)
class Block:
    language: str
    text: str


@dataclass(frozen=True)
class Line:
    """A line of shell, cut into its programs at `|`, `&&` and `;`."""

    text: str

    @property
    def commands(self) -> list[list[str]]:
        lexer = shlex.shlex(self.text, posix=True, punctuation_chars="|&;")
        lexer.whitespace_split = True
        commands = [[]]
        for word in lexer:
            if word.strip("|&;"):
                commands[-1].append(word)
            else:
                commands.append([])
        return [words for words in commands if words]

    @property
    def exit_codes(self) -> list[int]:
        """0, unless its comment says `exits 1` or `exits 0 or 1`."""
        said = re.search(r"#.*\bexits (\d)(?: or (\d))?", self.text)
        return [int(code) for code in said.groups() if code] if said else [0]


@dataclass(frozen=True)
class Page:
    path: Path

    @property
    def blocks(self) -> list[Block]:
        return [Block(found[3], dedent(found[4])) for found in _FENCE.finditer(self.path.read_text())]

    @property
    def prose(self) -> str:
        return _FENCE.sub("", self.path.read_text())

    @property
    def links(self) -> list[str]:
        return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", self.prose))

    @property
    def anchors(self) -> list[str]:
        """As GitHub makes them."""
        headings = re.findall(r"^#+ (.*)", self.prose, re.M)
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def lines_of(block: Block) -> list[Line]:
    """All of a shell's block, and of any other what follows a `$ ` prompt."""
    texts = block.text.replace("\\\n", " ").splitlines()
    if block.language != "sh":
        texts = [text[2:] for text in texts if text.startswith("$ ")]
    return [line for line in map(Line, texts) if line.commands]


PAGES = [Page(path) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])]
