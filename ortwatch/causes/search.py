"""Take each suspect through the steps of the search, and keep what was found when time runs out or a step fails."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ortwatch.causes.contrasts import find_contrast
from ortwatch.causes.description import Evidence, reproducer_finding, summary, upstream_report
from ortwatch.causes.network import Network, Nodes, name_of
from ortwatch.causes.nodes import MOST_NAMED, NodeSearch
from ortwatch.causes.optimisers import Cure, OptimiserSearch
from ortwatch.causes.profiles import graph_changes, profile, slower_nodes
from ortwatch.causes.references import References
from ortwatch.causes.reproducer import make_reproducer, write_folder
from ortwatch.causes.sides import Deadline, OutOfTime, Side
from ortwatch.causes.suspects import Suspect, no_reproducer, stopped_by
from ortwatch.causes.weights import Weights
from ortwatch.causes.workarounds import tried_workaround
from ortwatch.records.finding import Finding
from ortwatch.records.pipeline import TargetRun
from ortwatch.records.request import Progress
from ortwatch.records.run import Cause
from ortwatch.targets.transport.agent import ChildFailed


class Search:
    """One run's search. Leaving `stack` closes the builds that it started, and removes its files."""

    def __init__(self, run: TargetRun, stack: ExitStack, progress: Progress) -> None:
        assert run.runner and run.runner.probed
        self._ours, self._progress, self._reproduce = run.runner.probed, progress, run.plan.request.reproduce
        self._deadline = Deadline(run.plan.suite.cause_budget)
        self._references = References(run, stack, progress)
        self._folder = Path(stack.enter_context(TemporaryDirectory(prefix="ortwatch-causes-")))
        self._evidence: dict[Suspect, Evidence] = {}
        self._networks: dict[str, tuple[Weights, Network]] = {}
        self.findings: list[Finding] = []

    def causes(self, suspects: Sequence[Suspect]) -> Iterator[tuple[Suspect, Cause]]:
        """Find every suspect's optimiser and workaround before any one's nodes, since those help the most."""
        self._for_each(suspects, self._find_cure, "Looking for the optimiser behind")
        self._for_each(list(self._evidence), self._find_nodes, "Looking for the nodes behind")
        if self._reproduce is not None:
            self._deadline.restart()
            self._for_each(suspects, self._write_reproducer, "Writing a reproducer for")
        for suspect, evidence in self._evidence.items():
            found = evidence.optimisers, tuple(map(name_of, evidence.nodes)), evidence.workaround, evidence.reproducer
            yield suspect, Cause(suspect.code, summary(evidence), *found)

    def _for_each(self, suspects: Sequence[Suspect], step: Callable[[Suspect], None], doing: str) -> None:
        for done, suspect in enumerate(suspects):
            try:
                self._deadline.left()
                self._progress(f"{doing} {suspect.job.case.title}", done, len(suspects))
                step(suspect)
            except OutOfTime:
                message = f"The search for the cause used its {self._deadline.seconds:g} s before it was done."
                fix = "Raise `budget` under [causes] in a suite."
                self._note(suspect, Finding("cause-search-cut", "info", message, fix))
            except Exception as error:
                self._note(suspect, stopped_by(error))

    def _note(self, suspect: Suspect, finding: Finding) -> None:
        self.findings.append(finding.about(job.case for job, _ in suspect.cases))

    def _learn(self, suspect: Suspect, **facts: object) -> None:
        self._evidence[suspect] = replace(self._evidence[suspect], **facts)  # type: ignore[arg-type]

    def _find_cure(self, suspect: Suspect) -> None:
        contrast = find_contrast(suspect, Side(self._ours, suspect.job, self._deadline), self._references)
        if contrast is None:
            return
        known = dict.fromkeys(evidence.optimisers for evidence in self._evidence.values() if evidence.optimisers)
        self._evidence[suspect] = Evidence(contrast)
        if not contrast.symptom.is_clear:
            return
        search = OptimiserSearch(contrast)
        if search.is_ruled_out:
            self._learn(suspect, by_optimisation=False)
            return
        self._learn(suspect, optimisers=(optimisers := search.optimisers(known)))
        if contrast.against == "this build":
            return
        workaround = optimisers and tried_workaround(suspect, contrast, Cure(optimisers))
        if not workaround and (level := search.level()):
            self._learn(suspect, by_optimisation=True)
            workaround = tried_workaround(suspect, contrast, Cure(level=level))
        self._learn(suspect, workaround=workaround or None)

    def _find_nodes(self, suspect: Suspect) -> None:
        contrast = self._evidence[suspect].contrast
        likely: Nodes = ()
        if contrast.symptom.timed:
            likely = self._compare_profiles(suspect)
            if not likely and contrast.bad.job.settings.provider == "cpu":
                return  # The time isn't in any node. Only on another provider may a profile fail to show it.
        if not contrast.symptom.is_clear:
            return
        weights, network = self._network(contrast.bad)
        culprit = NodeSearch(contrast, weights, network, contrast.inputs).culprit(likely)
        if not culprit and weights.took_inline:  # A runtime treats external weights differently, which may hide it.
            culprit = NodeSearch(contrast, weights, Network(weights.inlined(network.model)), contrast.inputs).culprit(
                likely
            )
        if culprit:
            named = self._evidence[suspect].nodes if likely and not culprit.within else culprit.named
            self._learn(suspect, culprit=culprit, nodes=named)

    def _compare_profiles(self, suspect: Suspect) -> Nodes:
        """Learn what the profiles of a slowdown show, and return the nodes that add the most time."""
        contrast, comparison = self._evidence[suspect].contrast, suspect.measurement.comparison
        assert comparison
        with suppress(ChildFailed):
            before, after = (profile(side, contrast.inputs) for side in (contrast.good, contrast.bad))
            self._learn(suspect, graph_changes=graph_changes(before, after))
            # The gate profiled both builds in turns, so it knows better whether any operator accounts for it.
            if ops := {change.op for change in comparison.operators or () if change.delta_ms > 0}:
                network = self._network(contrast.bad)[1]
                nodes = tuple(sorted(slower_nodes(network, before, after, ops)[:MOST_NAMED]))
                self._learn(suspect, nodes=tuple(network.nodes[place] for place in nodes))
                return nodes
        return ()

    def _network(self, side: Side) -> tuple[Weights, Network]:
        if side.job.file.hash not in self._networks:
            weights = Weights(self._folder)
            self._networks[side.job.file.hash] = weights, Network(weights.fetch(side))
        return self._networks[side.job.file.hash]

    def _write_reproducer(self, suspect: Suspect) -> None:
        evidence = self._evidence.get(suspect)
        if not evidence or evidence.contrast.against == "itself":
            reason = "nothing runs the same file without the fault, or the fault didn't recur"
        elif not evidence.culprit:
            reason = "no piece of the model was shown to have the fault"
        elif not (
            made := make_reproducer(evidence.contrast, evidence.culprit, self._network(evidence.contrast.bad)[0])
        ):
            reason = "a plain script doesn't tell the two sides apart"
        else:
            contents = made.files | {"issue.md": upstream_report(evidence, made).encode(errors="replace")}
            try:
                folder = write_folder(Path(self._reproduce or "."), suspect.job.case, contents)
            except OSError as error:
                reason = f"{error.filename or self._reproduce} can't be written: {error.strerror}"
            else:
                self._learn(suspect, reproducer=str(folder))
                self._note(suspect, reproducer_finding(evidence.contrast, made, folder))
                return
        self._note(suspect, no_reproducer(reason))
