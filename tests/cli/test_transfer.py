import os

import pytest

from ortwatch.data.text_files import replacing
from ortwatch.db.database import Database
from ortwatch.records.finding import MeasureError
from tests.support.command import ortwatch, run
from tests.support.records import save_nights
from tests.support.transfers import carry, codes, command, refusal


@pytest.mark.slow
def test_a_real_run_is_the_baseline_of_the_next_after_a_move(tmp_path, ztf):
    arguments = next(ztf.rglob("acai_h*.onnx")), "--provider=cpu", "--batch=1"
    assert run(*arguments, "--db", tmp_path / "old.db").code == 0
    carry(tmp_path / "old.db", tmp_path / "h.jsonl", tmp_path / "new.db")
    (result,) = run(*arguments, "--db", tmp_path / "new.db").results
    assert (result["baseline_run"], result["outputs"]) == (1, "match")


def test_import_says_what_it_added_and_how_it_read_the_dates(tmp_path):
    (tmp_path / "old.csv").write_text("time;build;model;provider;batch;p50_ms\n03.04.2025;a;m;cpu;1;0,5\n")
    done = ortwatch("import", "old.csv", "--db", "h.db", cwd=tmp_path, TZ="America/New_York")
    assert done.stdout.splitlines()[:2] == [f"Added 1 run, 1 result to {tmp_path}/h.db.", "From 3 Apr 2025 00:00 UTC."]


def test_a_file_that_is_not_utf8_is_read_only_once_its_encoding_is_named(tmp_path):
    (old := tmp_path / "old.csv").write_text(
        "time,build,model,provider,batch,p50_ms\n2025-03-14,a,модель,cpu,1,5", "cp1251"
    )
    assert "--encoding" in command("import", old, code=2)["findings"][0]["fix"]
    command("import", old, "--encoding", "nonsense", code=2)
    command("import", old, "--encoding", "cp1251")
    assert "модель" in str(command("trend"))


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
