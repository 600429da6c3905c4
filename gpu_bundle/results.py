"""Keep the JSON file of results, which is whole and true whenever the run is cut off."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

PASSED, MEASURED, FAILED, UNFINISHED, NOT_RUN = "passed", "measured", "failed", "unfinished", "not run"
EXIT_CODES = {"pass": 0, "fail": 1, "incomplete": 3}


class Results:
    def __init__(self, path: Path, names: Iterable[str], **facts: object) -> None:
        """Write every check as not run, in place of any earlier results."""
        self._path, self._facts = path, facts
        self._checks: dict[str, dict[str, Any]] = {
            name: {"status": NOT_RUN, "reason": "The run ended before its turn."} for name in names
        }
        self._save()

    def update(self, name: str, status: str, reason: str | None = None, **fields: object) -> None:
        """Change a check's status. It keeps the figures that it has reported."""
        self._checks[name].update(status=status, reason=reason, **fields)
        self._save()

    def having(self, status: str, names: Iterable[str]) -> list[str]:
        return [name for name in names if self._checks[name]["status"] == status]

    @property
    def counts(self) -> Counter[str]:
        return Counter(check["status"] for check in self._checks.values())

    @property
    def verdict(self) -> str:
        if FAILED in self.counts:
            return "fail"
        return "pass" if self.counts and set(self.counts) <= {PASSED, MEASURED} else "incomplete"

    def _save(self) -> None:
        document = {"verdict": self.verdict, "counts": self.counts, **self._facts, "checks": self._checks}
        partial = self._path.with_name(f"{self._path.name}.partial")
        partial.write_text(json.dumps(document, indent=1) + "\n")
        partial.replace(self._path)
