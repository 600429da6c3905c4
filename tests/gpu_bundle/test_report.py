"""The calibration's report on a bundle's JSON."""

import json
import math
import random
import sys
from contextlib import closing
from itertools import islice

import pytest

from benchmarks import calibrate, calibration_report
from gpu_bundle.measurements import pairs
from gpu_bundle.results import Results


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    """Returns the exit code, and the words of each line by its build."""
    monkeypatch.setattr(calibration_report, "RESAMPLED_RUNS", 10)

    def report(status, figures):
        results = Results(tmp_path / "gpu-check.json", ["doctor", "pairs"], provider="cpu")
        results.update("pairs", status, figures=figures)
        monkeypatch.setattr(sys, "argv", ["calibrate", "--bundle", str(tmp_path / "gpu-check.json")])
        with pytest.raises(SystemExit) as ended:
            calibrate.main()
        lines = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("cpu one")]
        return ended.value.code, {words[2]: words[3:] for words in lines}

    return report


def simulated(build, ratio, count):
    chance = random.Random(0)
    logs = [chance.gauss(math.log(ratio), 0.002) for _ in range(count)]
    result = {"steady_ms": 1, "pairs": [[log, 1e-5, log, 1e-5, log, 40] for log in logs]}
    return {"kind": ["cpu", "one", build], "round_seconds": [2] * count, "results": [result]}


def test_the_pairs_are_replayed_under_todays_rule(report):
    code, lines = report("measured", {"records": [simulated("equal", 1, 6), simulated("10%", 1.1, 5)]})
    assert (code, lines["equal"][0], float(lines["10%"][1])) == (0, "6", pytest.approx(1.1, abs=0.005))
    assert lines["equal"][-5:] == ["100.0%", "0.0%", "0.0%", "0.0%", "0.0%"]
    assert lines["10%"][-5:] == ["0.0%", "100.0%", "0.0%", "0.0%", "100.0%"]


def test_too_few_pairs_give_no_rate(report):
    code, lines = report("unfinished", {"records": [simulated("equal", 1, 1), simulated("10%", 1.1, 0)]})
    assert (code, lines) == (1, {"equal": [*lines["equal"][:3], "too", "few", "to", "resample"]})
    assert report("not run", None) == (1, {})


@pytest.mark.parametrize("text", ["[]", "{}", '{"checks": '])
def test_another_file_is_refused(tmp_path, text):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(SystemExit, match=r"other\.json.*check\.pyz wrote"):
        calibrate.read_bundle(tmp_path / "other.json")


@pytest.mark.slow
def test_real_pairs_reach_the_report(report, ztf):
    with closing(pairs("cpu")) as progress:
        statuses, figures = zip(*islice(progress, 3), strict=True)
    assert statuses == ("unfinished", "unfinished", "measured")
    _, lines = report("measured", json.loads(json.dumps(figures[-1])))
    assert {build: words[0] for build, words in lines.items()} == {"equal": "1", "5%": "1", "10%": "1"}
