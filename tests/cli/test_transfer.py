import os
from datetime import UTC, datetime

import pytest

from ortwatch.data.text_files import replacing
from ortwatch.db.database import Database
from ortwatch.db.queries import recent_runs
from ortwatch.records.finding import MeasureError
from tests.support.command import ortwatch, run
from tests.support.records import save_nights
from tests.support.transfers import NEW_YORK, TOKYO, carry, codes, command, in_zone, refusal


@pytest.fixture
def tables(test_data):
    if not (test_data / "imports").is_dir():
        pytest.skip(f"the tables aren't in {test_data / 'imports'}")
    return test_data / "imports"


def stored_runs():
    return recent_runs(Database(None), 100)[::-1]


@pytest.mark.slow
def test_a_real_run_is_the_baseline_of_the_next_after_a_move(tmp_path, ztf):
    arguments = next(ztf.rglob("acai_h*.onnx")), "--provider=cpu", "--batch=1"
    assert run(*arguments, "--db", tmp_path / "old.db").code == 0
    carry(tmp_path / "old.db", tmp_path / "h.jsonl", tmp_path / "new.db")
    (result,) = run(*arguments, "--db", tmp_path / "new.db").results
    assert (result["baseline_run"], result["outputs"]) == (1, "match")


def test_import_says_what_it_added_and_how_it_read_the_dates(tmp_path):
    (tmp_path / "old.csv").write_text("time;build;model;provider;batch;p50_ms\n03.04.2025;a;m;cpu;1;0,5\n")
    done = ortwatch("import", "old.csv", "--db", "h.db", cwd=tmp_path, TZ=NEW_YORK)
    assert done.stdout.splitlines()[:2] == [f"Added 1 run, 1 result to {tmp_path}/h.db.", "From 3 Apr 2025 00:00 EDT."]


@pytest.mark.parametrize(
    ("name", "encoding", "model"),
    [("older_cp1251.csv", "cp1251", "модель"), ("older_shiftjis.csv", "shift_jis", "分類モデル")],
)
def test_a_file_that_is_not_utf8_is_read_only_once_its_encoding_is_named(tables, name, encoding, model):
    (finding,) = command("import", tables / name, code=2)["findings"]
    assert "isn't valid UTF-8" in finding["message"] and "--encoding" in finding["fix"]
    command("import", tables / name, "--encoding", "nonsense", code=2)
    command("import", tables / name, "--encoding", encoding)
    assert [series["model"] for series in command("trend")["series"]] == [model]


@pytest.mark.parametrize(
    ("name", "encoding", "stored_by_0_1"),
    [
        ("older_cp1251.csv", "cp1251", "íî÷ü-41,ìîäåëü"),
        ("older_shiftjis.csv", "shift_jis", "n41,•ª—\u0783\u201aƒfƒ\u2039"),
    ],
)
def test_names_that_0_1_garbled_are_mended_and_not_doubled(tables, tmp_path, name, encoding, stored_by_0_1):
    garbled = tmp_path / "garbled.csv"
    garbled.write_text(f"time,build,model,provider,batch,p50_ms\n2025-03-14 00:00Z,{stored_by_0_1},cpu,1,0.61", "utf-8")
    command("import", garbled)
    assert command("import", tables / name, "--encoding", encoding)["added"]["results"] == 0
    (run,) = stored_runs()
    assert f",{run.build.label},{run.results[0].case.model}," in (tables / name).read_text(encoding)


def test_two_gpus_are_two_series_with_no_change_point(tables):
    command("import", tables / "older_two_gpus.csv")
    found = [(each["hardware"], len(each["points"]), each["change_points"]) for each in command("trend")["series"]]
    assert found == [("A100", 8, []), ("T4", 8, [])]


@pytest.mark.parametrize(
    ("name", "started"),
    [
        ("older_date_header.csv", datetime(2025, 3, 13, 15, tzinfo=UTC)),
        ("older_tzname.csv", datetime(2025, 3, 14, 2, tzinfo=UTC)),
    ],
)
def test_a_table_with_other_names_or_a_named_zone_gives_its_run(tables, name, started):
    with in_zone(TOKYO):
        command("import", tables / name)
    assert [(run.started, run.results[0].case.title) for run in stored_runs()] == [(started, "cpu net batch 1")]


def test_units_a_gap_and_an_average_are_skipped_and_listed(tables):
    skipped, _ = command("import", tables / "older_units_gap_total.csv")["findings"]
    assert [(run.build.label, run.results[0].p50_ms) for run in stored_runs()] == [("n1", 0.6), ("n3", 0.62)]
    listed = ["line 2: the units", "line 4: p50_ms is 'N/A'", "line 6: a summary, 'Average'"]
    assert (skipped["code"], skipped["evidence"].splitlines()) == ("rows-skipped", listed)


@pytest.mark.parametrize("zone", [NEW_YORK, TOKYO])
@pytest.mark.parametrize(
    ("since", "until"),
    [("2025-01-14", "2025-01-14"), ("2025-07-14 23:30", "2025-07-14 23:31"), ("2025-03-09 02:30", "2025-03-09 02:31")],
)
def test_a_time_with_no_zone_means_the_same_as_in_a_filter(tmp_path, zone, since, until):
    (old := tmp_path / "old.csv").write_text(f"time,build,model,provider,batch,p50_ms\n{since},a,m,cpu,1,5")
    with in_zone(zone):
        command("import", old)
        assert len(command("history", "--since", since, "--until", until)["runs"]) == 1


def test_an_export_keeps_its_times_in_any_zone_and_one_that_lost_its_offsets_is_local(tmp_path):
    (saved,) = save_nights(Database(None), [1.0])
    command("export", "--out", file := tmp_path / "h.csv")
    with in_zone(TOKYO):
        command("import", file, "--db", tmp_path / "whole.db")
        file.write_bytes(file.read_bytes().replace(b"+00:00", b""))
        command("import", file, "--db", tmp_path / "edited.db")
    times = [recent_runs(Database(str(tmp_path / name)), 1)[0].started for name in ("whole.db", "edited.db")]
    assert times == [saved.started, saved.started.replace(hour=3)]


def test_export_never_replaces_the_history(tmp_path):
    save_nights(Database(str(history := tmp_path / "history.csv")), [1.0])
    (tmp_path / "link.jsonl").symlink_to(history)
    for out in (history, tmp_path / "link.jsonl"):
        assert codes(command("export", "--db", history, "--out", out, code=2)) == ["bad-flag"]
    assert len(command("history", "--db", history)["runs"]) == 1


def test_an_export_that_fails_leaves_the_earlier_file(tmp_path):
    (out := tmp_path / "h.jsonl").write_text("yesterday's")
    assert codes(command("export", "--out", out, code=3)) == ["history-missing"]
    with pytest.raises(MeasureError, match="No space left"), replacing(out, "utf-8") as file:
        file.write("half")
        raise OSError(28, os.strerror(28))
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(out, "yesterday's")]


def test_a_wrong_file_or_flag_starts_no_history(tmp_path):
    save_nights(Database(None), [1.0])
    assert command("export", "--out", tmp_path / "h.csv")["exported"] == {"runs": 1, "results": 1}
    (tmp_path / "run.json").write_text('{\n"schema": 1}')
    os.mkfifo(tmp_path / "pipe")
    new = tmp_path / "new.db"
    assert "keep their own tracks" in refusal(tmp_path / "h.csv", new, "--track=other")
    assert "line 1" in refusal(tmp_path / "run.json", new)
    assert "pipe" in refusal(tmp_path / "pipe", new)
    assert not new.exists()
    assert codes(command("export", "--out", tmp_path / "h.xlsx", code=2)) == ["bad-flag"]
