"""Files that a person or a spreadsheet has changed are imported, again or for the first time."""

import csv
import gzip
from pathlib import Path

import pytest
from click.testing import CliRunner
from sqlalchemy import select, update

from ortwatch.cli.group import cli
from ortwatch.db import schema
from ortwatch.db.database import Database
from ortwatch.db.decisions import read_retirement
from ortwatch.db.queries import recent_runs
from ortwatch.records.environment import Build
from tests.support.records import save_nights
from tests.support.transfers import carry, command, series

HEADER = "time,build,model,provider,batch,p50_ms"
RETYPED = {"1.20": "1.2", "007": "7", "2025-03-14": "3/14/25", "1234e56": "1.23E+59", "0.50": "0,5"}
RETYPED |= {"1.4.3": "01.04.2003", "2-11": "11-Feb", "1.12": "01. Dez", "3-1": "3/1/2026"}
"""Names, and the cells that spreadsheets save for them."""


@pytest.fixture
def imported(tmp_path):
    """Imports rows of older measurements, and returns the number of results that were added."""

    def imported(*rows, header=HEADER, flags=()):
        (path := tmp_path / "old.csv").write_text("\n".join([header, *rows]))
        return command("import", path, *flags)["added"]["results"]

    return imported


def stored_labels():
    with Database(None).reading() as connection:
        return list(connection.scalars(select(schema.runs.c.label).order_by(schema.runs.c.number)))


def test_an_export_keeps_the_names_that_a_spreadsheet_retyped(tmp_path):
    retyped = RETYPED | {"true": "TRUE", "1/2": "01/02/26", "1.10": "01. Okt"}
    labels = [*retyped, "v1"]
    save_nights(
        Database(None), [1.0] * len(labels), "007", track="1.10", build=lambda night: Build(label=labels[night])
    )
    command("export", "--out", file := tmp_path / "h.csv")
    rows = list(csv.reader(file.read_text("utf-8-sig").splitlines()))
    with file.open("w", newline="") as saved:
        csv.writer(saved).writerows([(retyped | {"v1": "edited"}).get(cell, cell) for cell in row] for row in rows)
    command("import", file, "--db", copy := tmp_path / "copy.db")
    (found,) = series(copy)
    assert (found["track"], found["model"]) == ("1.10", "007")
    assert [point["build"] for point in found["points"]] == [*retyped, "edited"]


def test_older_rows_whose_builds_a_spreadsheet_retyped_are_known_and_keep_their_labels(imported):
    assert imported(*(f"2025-03-14,{name},m,cuda,1,0.6" for name in RETYPED)) == len(RETYPED)
    again = [f'2025-03-14,"{cell}",m,cuda,1,0.6,T4' for cell in RETYPED.values()]
    assert imported(*again, header=f"{HEADER},hardware") == 0
    assert stored_labels() == list(RETYPED)
    assert [each["hardware"] for each in command("trend")["series"]] == ["T4"]


def test_another_build_with_the_same_time_and_figure_is_added(imported):
    imported(*(f"2025-03-14,{name},m,cpu,1,0.6" for name in ("1.1", "2025-03-04", "20250314020000001")))
    assert imported(*(f"2025-03-14,{name},m,cpu,1,0.6" for name in ("1.10", "2025-04-03", "20250314020000002"))) == 3


@pytest.mark.parametrize("figure", [5, 6])
def test_a_new_row_in_the_minute_of_a_known_one_is_added(imported, figure):
    rows = ["2025-03-14 02:00:00,b,m,cpu,1,5", f"2025-03-14 02:00:30,b,m,cpu,1,{figure}"]
    assert [imported(rows[0]), imported(*rows), imported(*rows)] == [1, 1, 0]


def test_rows_whose_hardware_is_named_in_full_move_to_its_series_and_are_not_doubled(imported):
    save_nights(Database(None), [1.0, 1.0], hardware=["A100 40GB", "A100 80GB"].__getitem__)
    added = [
        imported(f"2025-03-14,old,m,cpu,1,0.6,{name}", header=f"{HEADER},hardware", flags=["--track=track"])
        for name in ("A100", "A100 80GB", "A100 80GB")
    ]
    found = {each["hardware"]: [point["build"] for point in each["points"]] for each in command("trend")["series"]}
    assert (added, found) == ([1, 0, 0], {"A100 40GB": ["n0"], "A100 80GB": ["old", "n1"]})


def test_a_password_in_a_build_is_not_stored_and_one_that_0_1_stored_is_removed(imported):
    label = "https://me:hunter2secret@ci.example/41"
    row, hidden = f"2025-03-14,{label},m,cpu,1,5", ["https://me:***@ci.example/41"]
    assert (imported(row), imported(row), stored_labels()) == (1, 0, hidden)
    with Database(None).writing() as connection:
        connection.execute(update(schema.runs).values(label=label))
    assert (imported(row), stored_labels()) == (0, hidden)


def test_the_columns_that_were_ignored_are_named(tmp_path):
    (path := tmp_path / "old.csv").write_text(f"{HEADER}, Device,P99 (ms),GPU,\n2025-03-14,b,m,cpu,1,5,x,6,T4,")
    assert "These columns were ignored: Device, P99 (ms)." in CliRunner().invoke(cli, ["import", str(path)]).stdout


def test_a_file_that_is_not_text_is_told_apart_from_one_in_another_encoding(tmp_path):
    table = f"{HEADER}\n2025-03-14,b,m,cpu,1,5".encode()
    save_nights(database := Database(str(tmp_path / "backup.db")), [1.0])
    (tmp_path / "old.xls").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1"))
    (tmp_path / "old.csv.gz").write_bytes(gzip.compress(table))
    for name, words in {"old.xls": "a workbook", "old.csv.gz": "compressed", database.name: "a database"}.items():
        (finding,) = command("import", Path(tmp_path, name), code=2)["findings"]
        assert words in finding["message"] and "--encoding" not in finding["fix"]
    (tmp_path / "old.xls").write_bytes(table)
    assert command("import", tmp_path / "old.xls")["added"]["results"] == 1


def test_a_retired_track_comes_back_retired_from_json_lines_also_after_a_csv(tmp_path):
    def retirement(database):
        with database.reading() as connection:
            return read_retirement(connection, "track", None)

    source, copy = Database(None), Database(str(tmp_path / "copy.db"))
    save_nights(source, [1.0, 1.0])
    save_nights(copy, [1.0], track="other")  # The imported runs then get other numbers.
    command("retire", "track", "--reason", "Replaced.")
    carry(source.name, tmp_path / "h.csv", copy.name)
    assert (len(recent_runs(copy, 5)), retirement(copy)) == (3, None)
    carry(source.name, tmp_path / "h.jsonl", copy.name)
    assert retirement(copy) == retirement(source)
    assert retirement(copy).decision.reason == "Replaced."
