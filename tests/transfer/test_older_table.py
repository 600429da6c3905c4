import csv
import io
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortwatch.records.finding import Refused
from ortwatch.transfer.older_table import read_older
from ortwatch.transfer.sheet import COLUMNS, Sheet

HEADER = ",".join(COLUMNS)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("older") / "old.csv"

    def read(content, encoding="utf-8"):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [each for group in read_older(Sheet(path, encoding)) for each in group]

    return read


def table(column, *cells, separator=","):
    usual = {"time": "2025-03-14", "model": "m", "provider": "cpu", "batch": "1", "p50_ms": "5"}
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, delimiter=separator)
    writer.writeheader()
    writer.writerows({**usual, "build": f"b{index}", column: cell} for index, cell in enumerate(cells))
    return text.getvalue()


def values(row):
    return row.line, row.written_time, row.build, *row.subject, row.p50_ms


def test_a_german_excels_file_is_read(read):
    text = (
        "sep=;\r\nMessungen, Frühjahr;;;;;;\r\n;;;;;;\r\n Time ;BUILD;Model;Provider;Batch;P50 (ms);Notiz\r\n"
        '03.04.2025 02:00;nächtlich-1;btsbot;CUDAExecutionProvider;1.024;1.234,5;"zwei\nZeilen"\r\n;;;;;;\r\n'
        "02.04.2025 02:00;nächtlich-0; btsbot ;TRT;8;1,234;\r\n"
    )
    assert [values(row) for row in read(text.encode("cp1252"), "cp1252")] == [
        (8, datetime(2025, 4, 2, 2, tzinfo=UTC), "nächtlich-0", "btsbot", "tensorrt", 8, 1.234),
        (5, datetime(2025, 4, 3, 2, tzinfo=UTC), "nächtlich-1", "btsbot", "cuda", 1024, 1234.5),
    ]


@pytest.mark.parametrize(
    "spelling",
    [
        *("2025-03-14T14:30:00Z", "2025-03-14 15:30:00.000+01:00", "20250314 14:30 UTC", "14/03/2025 9:30 -0500"),
        *("1741962600", "1741962600000", "Fri, 14 Mar 2025 17:30:00 GMT+3", "Fri Mar 14 14:30:00 UTC 2025"),
        *("2025-03-14t14:30z", "2025-03-14 14:30+00:00", "Fri Mar 14 15:30:00 2025 +0100", "14.3.25 9:30 \u22120500"),
    ],
)
def test_a_time_with_a_zone_is_read_in_its_usual_spellings(read, spelling):
    assert read(table("time", spelling))[0].time == datetime(2025, 3, 14, 14, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "spelling",
    [
        *("2025/03/14 14:30", "3/14/25 2:30 PM", "14.3.25 14:30", "14-Mar-25 14:30", "14. 3. 2025 14:30"),
        *("Friday, March 14, 2025 2:30:00 p.m.", "14:30 14/03/2025", "14-03-2025 14:30", "20250314T1430"),
    ],
)
def test_a_time_without_a_zone_is_read_in_its_usual_spellings_and_gets_none(read, spelling):
    assert read(table("time", spelling))[0].time == datetime(2025, 3, 14, 14, 30)


@pytest.mark.parametrize(
    ("text", "zone"),
    [
        ("Timestamp,Version,Model name,EP,Batch size,Median (ms),GPU\n2025-03-14 14:30,b,m,cpu,1,5,T4", None),
        (f"Date,{HEADER},hardware\n14.03.2025,2:30 PM,b,m,cpu,1,5,T4", None),
        (f"date,label,gpu,{HEADER},hardware\n2020-01-01,x,0,2025-03-14 14:30,b,m,cpu,1,5,T4", None),
        ("Time (UTC),build,model,provider,batch,p50_ms,hardware\n2025-03-14 14:30,b,m,cpu,1,5,T4", UTC),
        (f"Date (UTC),{HEADER},hardware\n2025-03-14,14:30,b,m,cpu,1,5,T4", UTC),
        (f"{HEADER},hardware,Time zone\n2025-03-14 14:30,b,m,cpu,1,5,T4,UTC", UTC),
        (f"{HEADER},hardware,tz\n2025-03-14 15:30+01:00,b,m,cpu,1,5,T4,Europe/Paris", UTC),
        (f"{HEADER},hardware\nYYYY-MM-DD,,,,,ms\n2025-03-14 14:30,b,m,cpu,1,5,T4", None),
        (f"hardware,{HEADER}\nT4,2025-03-14 14:30,b,m,cpu,1,5,", None),
        (f"{HEADER},hardware\n(UTC),,,,,[ms]\n2025-03-14 14:30,b,m,cpu,1,5,T4", UTC),
    ],
)
def test_columns_are_found_under_their_usual_names(read, text, zone):
    (row,) = read(text)
    assert tuple(vars(row).values())[1:] == (datetime(2025, 3, 14, 14, 30, tzinfo=zone), "b", "m", "cpu", 1, 5, "T4")


def test_every_row_that_is_not_blank_is_read_or_listed(tmp_path):
    skipped = [
        *(",,,,-,ms", "# driver updated", "March 2025", "2025-03-15,b,m,cpu,1,", "2025-03-16,b,m,cpu,1024,"),
        *("2025-03-17,b,m,cpu,1,#DIV/0!", "2025-03-18,b,,,,OOM", HEADER, "2025-03-14,b,m,CPU,1,5.0"),
        *("Average (3 days),,m,cpu,1,5", "Summe,,,,2,10", ",,Total,,,10", ",,,,,10", "2025-03-19,b,m,cpu,1,"),
    ]
    rows = ["Our timings", "", HEADER, "2025-03-14,b,m,cpu,1,5", ",,,,,", *skipped, "2025-03-20,total,mean,cpu,1,6"]
    (path := tmp_path / "old.csv").write_text("\n".join(rows))
    sheet = Sheet(path)
    assert [row.line for group in read_older(sheet) for row in group] == [4, 20]
    (finding,) = sheet.findings()
    assert finding.message == "15 rows were skipped."
    assert finding.evidence.splitlines() == [
        "line 1: above the column names, 'Our timings'",
        "line 6: the units",
        "line 7: a comment, '# driver updated'",
        "line 8: no figure, only 'March 2025'",
        "lines 9-10, 19: p50_ms is empty",
        "line 11: p50_ms is '#DIV/0!'",
        "line 12: p50_ms is 'OOM'",
        "line 13: the column names again",
        "line 14: the same measurement as an earlier row",
        "line 15: a summary, 'Average (3 days)'",
        "line 16: a summary, 'Summe'",
        "line 17: a summary, 'Total'",
        "line 18: a figure with no time, build or model",
    ]


@pytest.mark.parametrize(
    ("column", "cells", "meant"),
    [
        ("time", ["03/04/2025", "13/04/2025"], datetime(2025, 4, 3)),
        ("time", ["03/04/2025", "04/13/2025"], datetime(2025, 3, 4)),
        ("time", ["2025-03-04", "13/04/2025"], datetime(2025, 3, 4)),
        ("time", ["3/3/2025 12:05 AM"], datetime(2025, 3, 3, 0, 5)),
        ("p50_ms", ["1,234", "0.5"], 1234),
        ("p50_ms", ["1,234", "0,5"], 1.234),
        ("p50_ms", ["1.234", "0,5"], 1234),
        ("p50_ms", ["1.234"], 1.234),
        ("p50_ms", ["1\u202f234,5 ms"], 1234.5),
        ("batch", ["1,024"], 1024),
        ("batch", ["8.0"], 8),
        ("model", ["mode\u0300le\xa0a"], "mod\xe8le a"),
        ("provider", ["Cuda EP"], "cuda"),
        ("provider", ["CoreMLExecutionProvider"], "CoreMLExecutionProvider"),
    ],
)
def test_the_other_rows_settle_what_a_cell_means(read, column, cells, meant):
    assert getattr(read(table(column, *cells))[0], column) == meant


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        (table("time", "2025-03-14", "03/04/2025"), 3, "may be 4 March 2025 or 3 April 2025"),
        (table("time", "13/04/2025", "04/13/2025", "03/04/2025"), 4, "may be"),
        (table("time", "24/03/25"), 2, "may be 25 March 2024 or 24 March 2025"),
        (table("time", "14:30 03/04/2025"), 2, "may be"),
        *(
            (table("time", cell), 2, "isn't a date")
            for cell in ("March 2025", "14 March", "14:30", "030425", "2025-14-03")
        ),
        (table("time", "45730.5"), 2, "count of days"),
        (table("time", "2025-03-14 10:00 CST"), 2, "the time zone CST"),
        (table("time", "Fri Mar 14 02:00:00 CET 2025"), 2, "the time zone CET"),
        (f"{HEADER},timezone\n2025-03-14 02:00,b,m,cpu,1,5,Europe/Paris", 2, "the time zone Europe/Paris"),
        (f"{HEADER}\n(CET),,,,,ms\n2025-03-14 02:00,b,m,cpu,1,5", 3, "the time zone CET"),
        (f"{HEADER}\nUTC+2,,,,,ms\n2025-03-14 02:00,b,m,cpu,1,5", 3, "the time zone UTC+2"),
        (f"{HEADER}\n2025-03-14,b,m,cpu,1,0,5,", 2, "more cells"),
        ("\n" * 49 + f"Our timings\n{HEADER}", None, "first 50 lines"),
        (table("model", "m").encode("utf-16-le"), None, "UTF-16 without a byte order mark"),
        (table("time", "2025-02-30"), 2, "isn't a date"),
        (table("time", "2925-03-14"), 2, "in the future"),
        (table("p50_ms", "7", "1,234"), 3, "may be 1.234 or 1234"),
        (table("p50_ms", "1.234", separator=";"), 2, "may be 1.234 or 1234"),
        (table("p50_ms", "0.5", "0,5", "1.234"), 4, "may be"),
        *((table("p50_ms", cell), 2, "isn't a number") for cell in ("1e999", "about 5", "1,2,3", "2 s")),
        *((table("p50_ms", cell), 2, "isn't between") for cell in ("-1", "0", "1e12", "1e-9")),
        (table("p50_ms", " ", "NaN"), None, "no rows with a figure"),
        (table("batch", "1.5"), 2, "whole number"),
        (table("batch", "0"), 2, "isn't between"),
        (table("provider", "gpu"), 2, "isn't a provider"),
        (table("model", "btsbot", "BTSbot"), 3, "spelt 'btsbot' above"),
        (table("model", "a\0b"), 2, "isn't a name"),
        (f"{HEADER}\n2025-03-14,b,m,cpu,1,5\n\n2025-03-14,b,m,CPU,1,6\n", 4, "on line 2"),
        (f"{HEADER},note\n2025-03-14,b,m,cpu,1,1,5,\n", 2, "more cells"),
        (f'{HEADER}\n2025-03-14,"b,m,cpu,1,5\n2025-03-15,b,m,cpu,1,5\n', 2, "quote"),
        (f"{HEADER}\n2025-03-14,m,cpu,1,5", 2, "isn't a provider"),
        (f"{HEADER}\n2025-03-14,b,m,cpu,0.5", 2, "whole number"),
        (f"{HEADER}\n2025-03-14,b,m,cpu,1,5\n,,,,8,9", 3, "time is empty"),
        (f"{HEADER}\n2025-03-14,b,m,cpu,1,5\n,,,cuda,,9", 3, "time is empty"),
        (f"{HEADER}\nyesterday,b,m,cpu,1,5", 2, "isn't a date"),
        (f"{HEADER}\n,,,,,µs\n2025-03-14,b,m,cpu,1,5", 2, "the unit of p50_ms"),
        (f"{HEADER}\n2025-03-14;b;m;cpu;1;0,5", 2, "isn't split into cells"),
        (f"2025-03-14,b,m,cpu,1,5\n{HEADER}\n2025-03-15,b,m,cpu,1,5", 1, "above the column names"),
        (f"{HEADER}\ndate,build,model,provider,p50_ms,batch\n2025-03-14,b,m,cpu,5,1", 2, "second table"),
        (f'{HEADER},note\n2025-03-14,b,m,cpu,1,5,"\n2025-03-15,b,m,cpu,1,5,"\n', 2, "closes in a later row"),
        (f"{HEADER},hardware\n2025-03-14,b,m,cpu,1,5,T4\n2025-03-15,b,m,cpu,1,5,t4", 3, "spelt 'T4' above"),
        ("title\ntime,build,model,provider,batch,p50_us\n", 2, "no column p50_ms"),
        (f"{HEADER},Time\n", 1, "two columns"),
        (HEADER, None, "no rows"),
        ("", None, "empty"),
        (b"PK\3\4\0", None, "no line of column names"),
        (table("model", "модель").encode("cp1251"), None, "isn't valid UTF-8"),
        (table("model", "m").encode("utf-16")[:-1], None, "UTF-16"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_line(read, content, line, words):
    with pytest.raises(Refused) as caught:
        read(content)
    assert (caught.value.line, words in caught.value.problem, bool(caught.value.fix)) == (line, True, True)


def test_a_spreadsheets_subtotals_are_skipped(read):
    rows = ["2025-03-14,b,m,cpu,1,5", ",,m Average,,,5", "2025-03-14 Total,,,,,5", "2025-03-15,b,rolling mean,cpu,1,5"]
    assert [row.line for row in read("\n".join([HEADER, *rows]))] == [2, 5]


def test_a_heading_in_capitals_is_no_time_zone(read):
    assert len(read(f"{HEADER}\nBERT\n2025-03-14,b,m,cpu,1,5")) == 1


def test_a_row_that_is_there_twice_counts_once(read):
    assert len(read(table("model", "m") * 2)) == 1


NAMES = st.text("aböü€ ,;|\"'=#-_1", min_size=1, max_size=8).filter(lambda name: name == name.strip())
ROWS = st.lists(
    st.tuples(
        st.datetimes(datetime(2017, 1, 1), datetime(2025, 1, 1)).map(lambda t: t.replace(microsecond=0, tzinfo=UTC)),
        NAMES,
        NAMES,
        st.sampled_from(["cpu", "cuda", "tensorrt"]),
        st.integers(1, 5000),
        st.integers(1, 10**7).map(lambda microseconds: microseconds / 1000),
    ),
    min_size=1,
    max_size=5,
    unique_by=lambda row: row[:5],
)
DATES = ["%Y-%m-%dT%H:%M:%S%z", "%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S", "%d %b %Y %H:%M:%S"]


@given(
    ROWS,
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(DATES),
    st.sampled_from([".", ".,", ",", ",.", ",\xa0", ".'"]),
    st.permutations(range(6)),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_table_is_read_as_it_was_meant_or_refused_as_ambiguous(
    read, rows, separator, encoding, dates, marks, order, quoting
):
    text, local = io.StringIO(), str.maketrans({".": marks[0], ",": marks[1:]})
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerows([["Our timings"], [], [COLUMNS[index].upper() for index in order]])
    for time, build, model, provider, batch, ms in rows:
        time = time.astimezone(timezone(timedelta(hours=-5))) if "%z" in dates else time
        cells = [time.strftime(dates), build, model, provider.title(), batch, f"{ms:,}".translate(local)]
        writer.writerow([cells[index] for index in order])
    try:
        found = [
            values(row)[1:]
            for row in read(text.getvalue().encode(encoding), "cp1252" if encoding == "cp1252" else "utf-8")
        ]
    except Refused as error:
        assert "may be" in error.problem
        assert "/" in dates or all(len(f"{row[5]}".partition(".")[2]) == 3 for row in rows)
    else:
        assert sorted(found) == sorted(rows)


@given(st.sampled_from(COLUMNS), st.text(max_size=12) | st.text("0123456789/.,:-+eT ", max_size=25))
def test_no_cell_makes_the_reader_crash(read, column, cell):
    with suppress(Refused):
        (found,) = read(table(column, cell))
        assert found.p50_ms > 0 and found.batch > 0 and found.time.year >= 2000


@given(st.binary(max_size=40), st.integers(0, 100))
def test_no_damage_makes_the_reader_crash(read, junk, place):
    whole = table("model", "a", "b").encode()
    with suppress(Refused):
        assert read(whole[:place] + junk + whole[place:])
