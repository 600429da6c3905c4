import pytest

from ortwatch.db.baselines import read_baselines
from ortwatch.db.queries import recent_runs
from tests.support.records import save_nights
from tests.support.transfers import NEW_YORK, TOKYO, carry, codes, command, in_zone, refusal, series

OLD = """time,build,model,provider,batch,p50_ms
2025-03-15 02:00:31,v2,m,cpu,1,1.2345
2025-03-14 02:00:17,v1,m,cpu,1,1.1
2025-03-14 02:00:17,v1,m,cuda,1,0.5
"""
GPUS = """time,build,model,provider,batch,p50_ms,hardware
2025-03-14,v1,m,cuda,1,0.6,T4
2025-03-15,v2,m,cuda,1,0.3,A10
"""


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "old.csv").write_text(OLD)
    return path


def shape(location):
    return [(each["provider"], each["hardware"], [p["build"] for p in each["points"]]) for each in series(location)]


def test_older_measurements_show_in_trends_and_are_never_baselines(database, location, old):
    assert command("import", old, "--db", location)["added"] == {"runs": 2, "results": 3, "decisions": 0}
    assert shape(location) == [("cpu", None, ["v1", "v2"]), ("cuda", None, ["v1"])]
    assert [(run.number, run.purpose, run.imported) for run in recent_runs(database, 5)] == [
        (2, "imported", True),
        (1, "imported", True),
    ]
    assert codes(command("accept", "v1", "--db", location, code=2)) == ["nothing-to-accept"]
    assert read_baselines(database, "imported", ["imported"]) == {}
    assert command("compare", "v1", "v2", "--db", location)["results"][0]["ratio"] == 1.2345 / 1.1


def test_a_file_that_was_saved_again_and_has_grown_adds_only_its_new_rows(location, old):
    command("import", old, "--db", location)
    rows = ["14.03.2025 02:00;v1;m;CPU;1;1,10", "15.03.2025 02:00;v2;m;CPU;1;1,23", "16.03.2025 02:00;v3;m;CPU;1;1,3"]
    old.write_text("\n".join(["Time;Build;Model;Provider;Batch;p50 ms", *rows]), encoding="utf-16")
    again = command("import", old, "--db", location)
    assert (again["added"]["results"], again["known_results"]) == (1, 2)
    old.write_text(OLD + "2025-03-15 02:00:31,v2,m,cuda,1,0.6\n")
    assert command("import", old, "--db", location)["added"] == {"runs": 0, "results": 1, "decisions": 0}
    assert shape(location) == [("cpu", None, ["v1", "v2", "v3"]), ("cuda", None, ["v1", "v2"])]


def test_another_figure_for_an_imported_row_is_refused_and_nothing_is_added(location, old):
    command("import", old, "--db", location)
    before = series(location)
    old.write_text(OLD.replace("1.2345", "1.25") + "2025-03-01,v0,m,cpu,1,1\n")
    assert "line 2: p50_ms is 1.25, but was 1.2345" in refusal(old, location)
    assert series(location) == before


def test_they_join_a_tracks_series_and_leave_its_baseline_alone(database, location, old):
    save_nights(database, [1.0, 1.0], hardware="EPYC")
    done = command("import", old, "--track", "track", "--db", location)
    assert [(each["code"], each["cases"]) for each in done["findings"]] == [
        ("series-joined", ["cpu m batch 1"]),
        ("series-apart", ["cuda m batch 1"]),
    ]
    assert shape(location) == [("cuda", None, ["v1"]), ("cpu", "EPYC", ["v1", "v2", "n0", "n1"])]
    (baseline,) = read_baselines(database, "track", ["suite"]).values()
    assert (baseline.run, [point.run for point in baseline.points]) == (1, [1, 2])


def test_they_stand_apart_where_the_track_has_two_kinds_of_hardware(database, location, old):
    save_nights(database, [1.0, 1.0], hardware=["EPYC", "Xeon"].__getitem__)
    assert "series-joined" not in codes(command("import", old, "--track", "track", "--db", location))
    assert ("cpu", None, ["v1", "v2"]) in shape(location)


def test_those_imported_before_a_tracks_first_run_join_it_when_imported_again(database, location, old):
    command("import", old, "--track", "track", "--db", location)
    save_nights(database, [1.0], hardware="EPYC")
    assert command("import", old, "--track", "track", "--db", location)["added"]["results"] == 0
    assert ("cpu", "EPYC", ["v1", "v2", "n0"]) in shape(location)


@pytest.mark.parametrize("name", ["h.jsonl", "h.csv"])
def test_they_travel_in_an_export_and_are_known_afterwards(tmp_path, old, name):
    first, second = tmp_path / "first.db", tmp_path / "second.db"
    command("import", old, "--db", first)
    carry(first, tmp_path / name, second)
    assert command("import", old, "--db", second)["known_results"] == 3
    assert series(second) == series(first)


def test_a_file_that_0_1_imported_adds_nothing_in_another_zone(database, location, old):
    with in_zone("UTC"):  # As 0.1 read it.
        command("import", old, "--db", location)
    before = recent_runs(database, 5)
    assert (before[-1].uuid, before[-1].settings) == ("cba26223-71b3-5c64-94a8-e7346ff1f07d", {})
    with in_zone(NEW_YORK):
        assert command("import", old, "--db", location)["known_results"] == 3
    assert recent_runs(database, 5) == before


@pytest.mark.parametrize(("first", "second"), [("UTC", "CET-1"), ("CET-1", "CET-1"), ("CET-1", "UTC"), (TOKYO, "UTC")])
def test_hourly_rows_with_one_figure_are_neither_doubled_nor_lost_in_another_zone(tmp_path, old, first, second):
    header, *rows = [OLD.splitlines()[0], *(f"2025-03-14 {hour}:00:10,v1,m,cpu,1,1.5" for hour in (10, 11, 9, 12))]
    old.write_text("\n".join([header, *rows[:2]]))
    with in_zone(first):
        command("import", old)
    old.write_text("\n".join([header, *rows]).replace(":10,", ","))
    with in_zone(second):
        again = command("import", old)
    assert (again["added"]["runs"], again["known_results"]) == (2, 2)


@pytest.mark.parametrize("zone", ["+09:00", "Z"])
def test_a_row_is_still_known_once_a_zone_is_added_to_it(old, zone):
    with in_zone(TOKYO):
        command("import", old)
        old.write_text(OLD.replace(",v", f"{zone},v"))
        assert command("import", old)["known_results"] == 3


def test_each_kind_of_hardware_has_its_own_run_of_one_time_and_build(location, old):
    old.write_text(GPUS)
    command("import", old, "--db", location)
    old.write_text(GPUS + "2025-03-14,v1,m,cuda,1,0.6,L4\n2025-03-14,v1,m,cuda,1,0.3,A10\n2025-03-16,v3,m,cuda,1,1,-")
    assert [command("import", old, "--db", location)["added"]["runs"] for _ in range(2)] == [3, 0]
    assert [kind[1:] for kind in shape(location)] == [
        (None, ["v3"]),
        ("A10", ["v1", "v2"]),
        ("L4", ["v1"]),
        ("T4", ["v1"]),
    ]
    old.write_text(GPUS.replace("0.6", "0.9"))
    assert "line 2: p50_ms is 0.9, but was 0.6" in refusal(old, location)


def test_a_row_joins_only_the_series_on_its_own_hardware(database, location, old):
    old.write_text(GPUS.replace("cuda", "cpu"))
    command("import", old, "--track", "track", "--db", location)
    save_nights(database, [1.0, 1.0], hardware=["Tesla T4", "NVIDIA A100"].__getitem__)
    joined, apart = command("import", old, "--track", "track", "--db", location)["findings"]
    assert "on Tesla T4." in joined["message"] and "on A10," in apart["message"]
    assert [kind[1:] for kind in shape(location)] == [
        ("A10", ["v2"]),
        ("NVIDIA A100", ["n1"]),
        ("Tesla T4", ["v1", "n0"]),
    ]


def test_hardware_that_0_1_dropped_is_restored_and_no_run_is_doubled_or_lost(database, location, old):
    def imported(text):
        old.write_text(text.replace("cuda", "cpu"))
        return command("import", old, "--track", "track", "--db", location)

    save_nights(database, [1.0], hardware="Tesla T4")
    imported(GPUS.replace("hardware", "ignored"))
    assert shape(location) == [("cpu", "Tesla T4", ["v1", "v2", "n0"])]
    again = imported(GPUS)
    assert (again["added"]["results"], again["known_results"]) == (0, 2)
    assert "2 results of an earlier import" in again["findings"][-1]["message"]
    assert imported(GPUS.replace("T4", "L4"))["added"]["results"] == 1
    assert imported(GPUS.replace("hardware", "ignored"))["added"]["results"] == 0
    assert [kind[1:] for kind in shape(location)] == [("A10", ["v2"]), ("L4", ["v1"]), ("Tesla T4", ["v1", "n0"])]
