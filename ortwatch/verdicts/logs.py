"""Names a failure from its error text."""

import re
from collections.abc import Iterable, Sequence

from ortwatch.records.finding import Finding
from ortwatch.records.signature import Signature
from ortwatch.verdicts.log_text import clean


def explain(lines: Iterable[str], signatures: Sequence[Signature]) -> list[Finding]:
    """The findings that a log supports, likeliest first. An item of `lines` may hold many lines."""
    found: dict[Signature, str] = {}
    for block in lines:
        for line in clean(block).splitlines():
            for signature in signatures:
                if any(re.search(pattern, line, re.IGNORECASE) for pattern in signature.patterns):
                    found.setdefault(signature, line[:500])
    explained = {code for signature in found for code in signature.explains}
    return [
        Finding(each.code, each.severity, each.messages[-1], each.fixes[-1], evidence=found[each])
        for each in signatures
        if each in found and each.code not in explained
    ]
