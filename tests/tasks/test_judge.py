from ortwatch.records.finding import Finding
from ortwatch.records.request import Request
from ortwatch.tasks.judge import without_secrets


def test_no_part_of_a_finding_repeats_a_secret():
    finding = Finding("crashed", "error", "said hunter2", "try hunter2", evidence="log: hunter2")
    (hidden,) = without_secrets([finding], Request(target="exec:env API_TOKEN=hunter2 python3"))
    assert (hidden.message, hidden.fix, hidden.evidence) == ("said ***", "try ***", "log: ***")
