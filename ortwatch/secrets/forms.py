"""Recognise secrets in text by their form alone, so that the result never depends on the environment.

Track names and case keys are made with these functions. `hiding` adds the values that this process knows.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from ortwatch.secrets.arguments import HARMLESS_VALUE, unknown_arguments

_SECRET_NAME = re.compile(
    r"passw(?:or)?d|passphrase|secret|token(?!s|iz|_type)|credential|cookie|auth(?!or)|(?:api|access|private)-?key"
    r"|(?<=_)(?:pass|pwd|key|dsn)(?![a-z])|(?:\b|pg|db|ssh)pass(?![a-z])|creds|webhook|connection_?string"
    r"|authorization|bearer|(?<![a-z])(?:pat|pin|pw|jwt|otp)(?![a-z])|-key$|^key$|licen[cs]e_?key",
    re.IGNORECASE,
)
# The first three lines repeat agent/variables.py, which this package may not import. A test keeps them in step.
_HARMLESS_NAME = re.compile(
    r"""
    (?:ORT|ONNXRUNTIME|MLAS|CUDA|CUBLAS|CUBLASLT|CUDNN|TENSORRT|TRT|OMP|GOMP|KMP|MKL|OPENBLAS|DNNL|ONEDNN)_\w+
    | (?:OPENVINO|OV|VK|MALLOC|TCMALLOC|MIMALLOC|LD|DYLD)_\w+ | GLIBC_TUNABLES | PYTHON[A-Z]+
    | NVIDIA_(?:VISIBLE_DEVICES|DRIVER_CAPABILITIES|DISABLE_REQUIRE|TF32_OVERRIDE|REQUIRE_\w+|PRODUCT_NAME)
    | PATH | HOME | (?:OLD)?PWD | TMPDIR | SHELL | USER | LOGNAME | HOSTNAME | _ | container
    | LANG | LANGUAGE | LC_[A-Z]+ | TZ | (?:COLOR)?TERM | COLUMNS | LINES | DEBIAN_FRONTEND
    | VIRTUAL_ENV(?:_PROMPT)? | CONDA_DEFAULT_ENV | ORTWATCH_(?:HOME|LOCK|SCRATCH|TRTEXEC_REPOSITORY)
    | (?:\w+_)?(?:VERSION|ARCH|SHA|COMMIT|REVISION|BRANCH|TAG) | GITHUB_REF(?:_NAME)? | CI_COMMIT_REF_NAME
    | BUILD(?:_NUMBER|_ID)?
    """,
    re.VERBOSE,
)
_PATH_NAME = re.compile(r"(?:PATH|DIRS?|HOME|ROOT|FILE|PREFIX|FOLDER|WORKSPACE)$")

MASK = "***"
SHORTEST = 6
"""A shorter value is hidden only beside its name. Hiding it everywhere would garble messages."""
VARIABLE_FLAGS = ("-e", "--env", "--build-arg")
Span = tuple[int, int]
_MOST_TRACED = 200

# Every repetition is possessive or bounded, so the time grows in proportion to the text.
_NAME = r"(?P<name>[\w.-]{1,160}+)"
_VARIABLE = r"(?P<name>[A-Za-z_]\w{0,160}+)=(?!=)"
_QUOTE = r"""(?<![^\s=\[])(?P<quote>['"])(?:-[\w-]{1,40}+=)?"""
_USER = r"""(?P<quote>['"])?+[^\s:'"-][^\s:'"]{0,200}+:(?!\d{1,5}(?!\S))"""  # A container's 1000:1000 is no password.
_WORD = r"""(?:\$?'[^']*+'|"(?:\\.|[^"\\])*+"|\\.|\S)(?:'[^'\s][^'\n]*+'|"[^"\s][^"\n]*+"|\\.|\S)*+"""
_TO_QUOTE = {"'": r"""(?:'\\''|'"'"'|[^'\n])++(?=')""", '"': r'(?:\\.|[^"\n])++(?=")'}
_SIGNATURE = re.compile(r"sig|[\w-]*signature", re.IGNORECASE)
_HEADER = r"(?:[\w-]{1,60}-(?:key|token|secret|auth|password|signature)|[\w-]{0,20}(?:authorization|cookie|password))"
_SCHEME = r"(?:(?:bearer|basic|token|digest) ++)?+"
_TOKENS = (
    r"(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|nvapi-|pypi-AgE)[\w-]{16,}+|hf_[A-Za-z0-9]{30,}+"
    r"|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{10,}+\.[\w-]{10,}+\.[\w-]++"
)
_MASKED = re.compile(r"""\*\*\*(?:['"@&]|[.,:;)]*+(?:\s|$))""")


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Return whether a variable, flag or key is named like a credential."""
    return name not in ("PWD", "OLDPWD") and bool(_SECRET_NAME.search(name))


def is_harmless(name: str, value: str) -> bool:
    """Return whether a variable may be shown: it is a known setting, folder, model, version, switch or small number."""
    if is_secret_name(name):
        return False
    is_path = value.startswith("/") and _PATH_NAME.search(name)
    return bool(is_path or _HARMLESS_NAME.fullmatch(name) or re.fullmatch(HARMLESS_VALUE, value))


@dataclass(frozen=True)
class _Form:
    """A pattern for the text before a secret, and one for the secret. `applies` may reject a match."""

    before: str
    value: str
    applies: Callable[[str, str], bool] = lambda name, value: True

    def spans(self, text: str, start: int = 0) -> Iterator[Span]:
        pattern = re.compile(self.before, re.MULTILINE)
        while before := pattern.search(text, start):
            at, groups = before.end(), before.groupdict("")
            start = max(at, before.start() + 1)
            first_word = text[at : at + 80].split(maxsplit=1)[:1] or [""]
            if _MASKED.match(text, at) or not self.applies(groups.get("name", ""), first_word[0].strip("'\";")):
                continue
            # In a word that is quoted whole, such as 'NAME=a b', the value goes on to the closing quote.
            quoted = groups.get("quote") and re.compile(_TO_QUOTE[groups["quote"]]).match(text, at)
            if value := quoted or re.compile(self.value).match(text, at):
                start = value.end()
                yield value.span()


def _is_named(name: str, value: str) -> bool:
    return is_secret_name(name) and name != "key"  # ONNX Runtime's own messages have keys that are no secrets.


def _is_unlisted(name: str, value: str) -> bool:
    return not is_harmless(name, value)


_CREDENTIALS = (
    _Form(r"\A[\w+]++://[^/\s:@]*+:", r".+(?=@)"),  # A text that is one URL may have spaces in its password.
    _Form(r"://[^/\s:@]{0,200}+:", r"\S{1,1000}(?=@)"),
    _Form(r"://", r"[^/\s:@]{20,}+(?=@)"),
    _Form(r"https?://", r"[^/\s:@]++(?=@)"),
    _Form(r"hooks\.slack\.com/services/|/api/webhooks/", r"[\w/-]++"),
    _Form(rf"[?&]{_NAME}=", r"[^\s&]++", lambda name, _: is_secret_name(name) or bool(_SIGNATURE.fullmatch(name))),
    _Form(rf"(?:{_QUOTE}|(?<![\w.?&-])){_NAME}=(?!=\d)", _WORD, _is_named),
    _Form(r"(?i)\bpassword ++=(?!=) *+|\bsshpass\s++-p\s*+", _WORD),
    _Form(rf"(?<![^\s'\"])--{_NAME}\s++(?!-)", _WORD, lambda name, _: is_secret_name(name)),
    _Form(rf"(?<![^\s'\"])(?:-[uU]\s*+|--(?:proxy-)?user[=\s]\s*+){_USER}", _WORD),
    _Form(r"\blogin\s[^\n;&|]{0,200}?(?<=\s)-p\s*+", _WORD),
    _Form(rf"(?<![^\s'\"])(?:-H\s*+|--header[=\s]\s*+)(?P<quote>['\"])[\w-]++: *+(?i:{_SCHEME})", _WORD),
    _Form(rf"(?i)(?:(?P<quote>['\"])|(?<![\w./-])){_HEADER}: ++{_SCHEME}", _WORD),
    # Without a space it must start with a capital or follow the flag, since my-auth:1.2 is an image.
    _Form(rf"(?:(?P<quote>['\"])|(?<![\w./:-]))(?:(?=[A-Z])|(?<=-H ))(?i:{_HEADER}:(?! ){_SCHEME})", _WORD),
    _Form(r"\bBearer ++", r"[\w.~+/=-]{8,}+"),
    _Form(rf"['\"]{_NAME}['\"] *+: *+(?P<quote>['\"])", _WORD, _is_named),
    _Form(rf'\\"{_NAME}\\" *+: *+\\"', r'(?:(?!\\").)++', _is_named),
    _Form(rf"['\"]{_NAME}\\?['\"] *+: *+", r"\d++", _is_named),
    _Form(rf"(?<![\w-])(?={_TOKENS})", _TOKENS),
    _Form(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----", r"(?:[^-]|-(?!----))++"),
)
_ASSIGNMENT = rf"(?:(?<!c ){_QUOTE}|(?<![\w./-])|(?<=\s-e)){_VARIABLE}"  # After `sh -c`, a quote opens a script.
_IN_A_COMMAND = _Form(_ASSIGNMENT, _WORD, _is_unlisted)
_IN_ANY_TEXT = _Form(_ASSIGNMENT, _WORD, lambda name, value: name.isupper() and _is_unlisted(name, value))
# What `set -x` prints. Dash doesn't quote the value, so it goes on to the end of the line.
_TRACED = _Form(
    rf"^\++ (?:(?:export|local|readonly|declare)(?: -\w++)? )?{_VARIABLE}", r"(?:\$?'[^']*+')?+.*+", _is_unlisted
)


def redact(text: str) -> str:
    """Hide the secrets in a target, track or label. An `exec:` command keeps only the words known to be harmless."""
    shown = redact_text(text)
    return masked(shown, unknown_arguments(shown))


@lru_cache(maxsize=1024)
def redact_text(text: str) -> str:
    """Hide credentials, and the value in each `NAME=value` that isn't known to be harmless.

    A name in lower case counts only in an `exec:` command or a shell's trace, so `branch=main` stays readable.
    """
    traced = list(_TRACED.spans(text))
    values = {text[start:end].strip("'") for start, end in traced[:_MOST_TRACED]}
    repeats = [at.span() for value in values if len(value) >= SHORTEST for at in re.finditer(re.escape(value), text)]
    return masked(text, [*_credentials(text), *_variables(text), *traced, *repeats])


@lru_cache(maxsize=1024)
def redact_credentials(text: str) -> str:
    """Hide only what has the form or the name of a credential. This is for text whose settings must stay readable."""
    return masked(text, _credentials(text))


def random_words(text: str) -> Iterator[re.Match[str]]:
    """Find the long words that look like keys. A hash is in one case, and a symbol's name is mostly made of words."""
    for word in re.finditer(r"(?<![\w/.+-])(?!_Z)[\w+-]{24,}+(?![/.]\w)", text):
        part = max(re.split("[_-]", word[0]), key=len)
        in_words = sum(map(len, re.findall(r"[A-Z][a-z]{2,}", part)))
        if len(part) >= 20 and part.lower() != part != part.upper() and in_words < len(part) / 2:
            yield word


def redact_words(words: Iterable[str]) -> list[str]:
    """Redact a command's arguments, where a value goes on to the end of its word, or is the next word."""
    hidden = []
    for word, flag, value in flag_values(words):
        name, _, assigned = value.partition("=")
        if flag.startswith("--") and is_secret_name(flag) and value:
            hidden.append(word.removesuffix(value) + MASK)
        elif assigned and (is_secret_name(name) or flag in VARIABLE_FLAGS) and not is_harmless(name, assigned):
            hidden.append(word.removesuffix(assigned) + MASK)
        else:
            hidden.append(redact(word))
    return hidden


def flag_values(words: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    """Yield each argument with the flag that it gives a value to, and that value. The flag may be empty."""
    previous = ""
    for word in words:
        if joined := re.match(r"(-e)(?=\w++=)|(--?[\w-]++)[= ]", word):
            yield word, joined[1] or joined[2], word[joined.end() :]
        else:
            yield word, "" if word.startswith("-") else previous, word
        previous = word if re.fullmatch(r"--?[\w-]++", word) else ""


def redact_axis(name: str, value: str) -> str:
    """Return a matrix's value as it may be shown. The value identifies a row, so only credentials are hidden."""
    return MASK if is_secret_name(name) else redact_credentials(value)


def credentials_in(text: str) -> list[str]:
    """Return what `redact_credentials` would hide."""
    return [text[start:end] for start, end in _credentials(text)]


def unknown_values_in(text: str) -> list[str]:
    """Return the variables' values and the arguments that `redact` would hide."""
    shown = redact_text(text)
    arguments = [shown[start:end] for start, end in unknown_arguments(shown)]
    return [*(text[start:end] for start, end in _variables(text)), *arguments]


def masked(text: str, spans: Iterable[Span]) -> str:
    """Replace the spans with the mask. Spans that overlap share one."""
    parts: list[str] = []
    done = 0
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if start > done or not parts:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*parts, text[done:]])


def _credentials(text: str) -> Iterator[Span]:
    return (span for form in _CREDENTIALS for span in form.spans(text))


def _variables(text: str) -> Iterator[Span]:
    yield from _IN_ANY_TEXT.spans(text)
    if command := re.search(r"(?<![^\s'\"=])exec:(?=\S)|\Aexec:", text):
        yield from _IN_A_COMMAND.spans(text, command.end())
