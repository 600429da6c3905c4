"""Parse POSIX shell, and the parts of Bash that start scripts use, into a tree."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple, Tuple

_BLANKS = re.compile(r"(?:[ \t\r]|\\\n)*(?:#[^\n]*)?")
_KEYWORD = re.compile(
    r"(?:if|then|elif|else|fi|while|until|for|do|done|case|esac|in|function|[{}!]|\[\[|\]\])(?![^\s;&|()<>])"
)
_CLOSERS = ("then", "elif", "else", "fi", "do", "done", "esac", "}")
_REDIRECTION = r"(\d*)(<<<|<<-?|&>>?|>>|[<>]&|>\||<>|[<>](?!\())"
_PARAMETER = r"([#!]?(?:\w+|[@*#?$!-]))(?:\[([^]]*)\])?(:?[-=+?]|##?|%%?|//?|,,?|\^\^?|[:@]|)"
_ARITHMETIC = r"\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)"
_WORD_ENDS = " \t\r\n;&|()<>"


class BadSyntax(Exception):
    """The text is not shell, or uses syntax that this parser lacks."""


class Part(NamedTuple):
    """A piece of a word. Its kind is `text`, `parameter`, `substitution`, `array` or `unknown`."""

    kind: str
    text: str = ""
    quoted: bool = False
    subscript: str = ""
    operator: str = ""
    words: tuple[Word, ...] = ()
    body: Node | None = None


Word = Tuple[Part, ...]


class Node(NamedTuple):
    """A command. `Shell` has a method for each kind."""

    kind: str
    children: tuple[Node, ...] = ()
    words: tuple[Word, ...] = ()
    name: str = ""


def parse(text: str) -> Iterator[Node]:
    """Yield a script's commands one at a time, because what follows an `exec` need not be shell."""
    parser = _Parser(text)
    yield from parser.commands()
    if parser.at < len(text):
        raise BadSyntax


def literal(word: Word) -> str | None:
    """Return a word's text, or None if the word has to be expanded."""
    return "".join(part.text for part in word) if all(part.kind == "text" for part in word) else None


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self.at = text, 0
        self._here_documents: list[str] = []

    def commands(self) -> Iterator[Node]:
        while True:
            self._newlines()
            if self._take(r"(?=\Z|\)|;;|;&)") or self._keyword() in _CLOSERS:
                return
            command = self._and_or()
            separator = self._take(r"&|;(?![;&])")
            yield Node("background", (command,)) if separator and separator[0] == "&" else command

    def _block(self, closer: str = "") -> Node:
        block = Node("block", tuple(self.commands()))
        if closer:
            self._expect(re.escape(closer))
        return block

    def _and_or(self) -> Node:
        command = self._pipeline()
        while operator := self._take(r"&&|\|\|"):
            self._newlines()
            # `a && b` is `if a; then b; else false; fi`, and `a || b` is `if a; then true; else b; fi`.
            true, false, right = Node("block"), Node("not", (Node("block"),)), self._pipeline()
            command = Node("if", (command, right, false) if operator[0] == "&&" else (command, true, right))
        return command

    def _pipeline(self) -> Node:
        if self._take_keyword("!"):
            return Node("not", (self._pipeline(),))
        commands = [self._command()]
        while self._take(r"\|(?!\|)&?"):
            self._newlines()
            commands.append(self._command())
        return Node("pipeline", tuple(commands)) if commands[1:] else commands[0]

    def _command(self) -> Node:
        if function := self._take(r"function\s+([\w:.-]+)(?:\s*\(\s*\))?|([\w:.-]+)[ \t]*\([ \t]*\)"):
            self._newlines()
            return Node("function", (self._command(),), name=function[1] or function[2])
        start, compound = self.at, self._compound()
        words: list[Word] = []
        silent = False
        while True:
            if redirection := self._take(_REDIRECTION):
                target = self._word()
                silent |= redirection[1] in ("", "1") and "<" not in redirection[2]
                if redirection[2] in ("<<", "<<-"):
                    self._here_documents.append(literal(target) or "")
            elif not compound and (word := self._word()):
                words.append(word)
            else:
                break
        if self.at == start:
            raise BadSyntax
        command = compound or Node("simple", words=tuple(words))
        return Node("silent", (command,)) if silent else command

    def _compound(self) -> Node | None:
        if arithmetic := self._take(_ARITHMETIC):
            return Node("arithmetic", name=arithmetic[0])
        if self._take(r"\("):
            return Node("subshell", (self._block(")"),))
        keyword = self._take_keyword("{", "if", "while", "until", "for", "case", "[[")
        if keyword in ("while", "until"):
            condition = self._block("do")
            return Node("while", (condition if keyword == "while" else Node("not", (condition,)), self._block("done")))
        if keyword == "{":
            return self._block("}")
        return {"if": self._if, "for": self._for, "case": self._case, "[[": self._test}[keyword]() if keyword else None

    def _if(self) -> Node:
        condition, then = self._block("then"), self._block()
        if self._take_keyword("elif"):
            return Node("if", (condition, then, self._if()))
        self._take_keyword("else")
        return Node("if", (condition, then, self._block("fi")))

    def _for(self) -> Node:
        words: list[Word]
        if self._take(_ARITHMETIC):
            name, words = "_", [(Part("unknown"),)]
        else:
            name = self._expect(r"\w+")[0]
            self._newlines()
            words = [*iter(self._word, ())] if self._take_keyword("in") else [(Part("parameter", "@", True),)]
        self._take(";")
        self._newlines()
        self._expect("do")
        return Node("for", (self._block("done"),), tuple(words), name)

    def _case(self) -> Node:
        subject, branches = self._word(), []
        self._newlines()
        self._expect("in")
        self._newlines()
        while not self._take_keyword("esac"):
            self._take(r"\(")
            patterns = [self._word()]
            while self._take(r"\|"):
                patterns.append(self._word())
            self._expect(r"\)")
            branches.append(self._block()._replace(words=tuple(patterns)))
            self._take(";;(?!&)")
            self._newlines()
        return Node("case", tuple(branches), (subject,))

    def _test(self) -> Node:
        words: list[Word] = []
        self._newlines()
        while not self._take_keyword("]]"):
            if words and literal(words[-1]) == "=~":
                words.append(self._parts(" \t\n"))
            else:
                words.append(self._word() or (Part("text", self._expect(r"&&|\|\||[()<>]")[0]),))
            self._newlines()
        return Node("test", words=tuple(words))

    def _word(self) -> Word:
        if self._take(r"[<>]\("):
            self._block(")")
            return (Part("unknown"),)
        word = self._parts(_WORD_ENDS)
        if re.fullmatch(r"\w+\+?=", literal(word) or "") and self._match(r"\("):
            items = []
            self._newlines()
            while item := self._word():
                items.append(item)
                self._newlines()
            self._expect(r"\)")
            return (*word, Part("array", words=tuple(items)))
        return word

    def _parts(self, ends: str, quoted: bool = False) -> Word:
        parts: list[Part] = []
        while self.at < len(self._text) and self._text[self.at] not in ends:
            if escape := self._match(r'\\([$`"\\\n])' if quoted else r"(?s)\\(.)"):
                parts += [] if escape[1] == "\n" else [Part("text", escape[1], True)]
            elif not quoted and (string := self._match(r"'([^']*)'")):
                parts.append(Part("text", string[1], True))
            elif not quoted and (string := self._match(r"(?s)\$'((?:\\.|[^'\\])*)'")):
                parts.append(Part("text", string[1].replace(r"\n", "\n").replace(r"\t", "\t"), True))
            elif self._match('"'):
                parts += self._parts('"', True) or [Part("text", "", True)]
                self._expect('"')
            elif expansion := self._expansion(quoted):
                parts.append(expansion)
            else:
                text = self._match(rf"(?s).[^{re.escape(ends)}\\'\"$`]*")
                assert text
                parts.append(Part("text", text[0], quoted))
        return tuple(parts)

    def _expansion(self, quoted: bool) -> Part | None:
        if self._match(rf"\${_ARITHMETIC}"):
            return Part("unknown")
        if self._match(r"\$\("):
            return Part("substitution", quoted=quoted, body=self._block(")"))
        if backticks := self._match(r"(?s)`((?:\\.|[^`\\])*)`"):
            body = Node("block", tuple(parse(re.sub(r"\\([$`\\])", r"\1", backticks[1]))))
            return Part("substitution", quoted=quoted, body=body)
        if self._match(r"\$\{"):
            parameter, operand = self._match(_PARAMETER), self._parts("}", quoted)
            self._expect(r"\}")
            if not parameter:
                return Part("unknown")
            return Part("parameter", parameter[1], quoted, parameter[2] or "", parameter[3], (operand,))
        name = self._match(r"\$([A-Za-z_]\w*|[\d@*#?$!-])")
        return Part("parameter", name[1], quoted) if name else None

    def _newlines(self) -> None:
        while self._take("\n"):
            while self._here_documents:
                self._match(rf"(?ms).*?(^\t*{re.escape(self._here_documents.pop(0))}$\n?|\Z)")

    def _keyword(self) -> str:
        self._match(_BLANKS)
        keyword = _KEYWORD.match(self._text, self.at)
        return keyword[0] if keyword else ""

    def _take_keyword(self, *wanted: str) -> str:
        keyword = self._keyword()
        if keyword not in wanted:
            return ""
        self.at += len(keyword)
        return keyword

    def _expect(self, pattern: str) -> re.Match[str]:
        if not (match := self._take(pattern)):
            raise BadSyntax
        return match

    def _take(self, pattern: str) -> re.Match[str] | None:
        self._match(_BLANKS)
        return self._match(pattern)

    def _match(self, pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        if match := re.compile(pattern).match(self._text, self.at):
            self.at = match.end()
        return match
