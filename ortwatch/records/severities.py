"""The findings whose severity a suite can move, and the moving."""

from dataclasses import dataclass, replace

from ortwatch.records.finding import Finding

CAN_WARN = (
    *("compute-moved", "first-inference-slower", "host-slower", "load-slower", "memory-grew", "model-changed"),
    *("model-gone", "no-baseline", "outputs-differ", "outputs-not-finite", "outputs-uncompared", "slower"),
    *("speed-inconclusive", "track-unnamed"),
)
"""Errors about cases that ran. A case that doesn't run always fails."""
CAN_FAIL = (
    *CAN_WARN,
    *("baseline-unavailable", "cpu-node-fallback", "cuda-node-fallback", "cuda-skipped", "dims-guessed", "gain-lost"),
    *("gpu-shared", "host-changed", "image-not-pulled", "inputs-changed", "judged-from-history", "mode-skipped"),
    *("model-added", "no-cpu-reference", "ort-chosen", "outputs-random", "outputs-saturated", "same-build"),
    *("settings-changed", "timed-apart", "unsupported", "pip-not-resolved", "variable-unknown"),
)


@dataclass(frozen=True)
class Severities:
    """A suite's `[findings]` table."""

    warn: frozenset[str] = frozenset()
    fail: frozenset[str] = frozenset()

    def apply(self, finding: Finding) -> Finding:
        if finding.code in self.fail:
            return replace(finding, severity="error")
        return replace(finding, severity="warning") if finding.code in self.warn else finding
