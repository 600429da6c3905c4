import re
import subprocess
import sys
from datetime import date
from pathlib import Path

import pandas as pd
import pytest
from sqlalchemy import text

from ortwatch import History, OrtwatchError
from ortwatch.db.decisions import exclude_run
from ortwatch.records.environment import Environment
from tests.support.records import save_nights

MANUAL = (Path(__file__).parents[2] / "docs" / "analysis.md").read_text()
TABLES = ["runs", "results", "trends", "changes"]


@pytest.fixture
def history(database, location):
    runs = save_nights(
        database,
        [1.0] * 10 + [1.2] * 10 + [9.0],
        "btsbot",
        provider="cuda",
        hardware="Tesla T4",
        environment=lambda night: Environment("1.21.1" if night < 10 else "1.22.0", variables={"ODD": "\0\udc80"}),
    )
    exclude_run(database, runs[-1], False, None)
    return History(location)


def test_the_tables_answer_when_a_model_got_slower_and_why(history):
    (change,) = history.changes(model="btsbot", hardware="T4").itertuples()
    assert (change.time, change.build) == (pd.Timestamp("2026-01-11 12:00Z"), "n10")
    assert (change.component, change.before, change.after) == ("onnxruntime", "1.21.1", "1.22.0")
    trends = history.trends(model=None)
    assert (len(trends), trends.step_ratio.dropna().to_dict()) == (20, {10: pytest.approx(1.2)})
    assert history.runs().groupby("onnxruntime").excluded.sum().to_dict() == {"1.21.1": 0, "1.22.0": 1}
    assert history.results(provider="CUDA", batch=[1, 8], since=date(2026, 1, 20)).p50_ms.tolist()[-1] == 9.0


def test_columns_are_those_of_the_manual_and_keep_their_types_when_empty(history):
    for table in TABLES:
        full, empty = getattr(history, table)(), getattr(history, table)(track="none")
        assert (len(empty), empty.dtypes.to_dict()) == (0, full.dtypes.to_dict())
        assert "object" not in set(map(str, full.dtypes))
        assert not [name for name in full.columns if f"`{name}`" not in MANUAL]


def test_the_view_holds_what_the_tables_do(history, database):
    with database.reading() as connection:
        view = pd.read_sql(text("SELECT * FROM ortwatch_results ORDER BY time"), connection)
        (example,) = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
        assert len(connection.execute(text(example)).all()) == 20
    assert not [name for name in view.columns if f"`{name}`" not in MANUAL]
    assert view.onnxruntime.tolist() == history.runs().onnxruntime.tolist()
    assert pd.to_datetime(view.time, utc=True).tolist() == history.runs().time.tolist()
    assert view[view.in_trend.astype(bool)].p50_ms.tolist() == history.trends().value.tolist()


def test_mistakes_are_named(tmp_path, history):
    with pytest.raises(OrtwatchError, match="There is no history"):
        History(tmp_path / "mistyped.db")
    assert not (tmp_path / "mistyped.db").exists()
    for arguments, named in [
        ({"metric": "p51"}, "p51"),
        ({"models": "m"}, "models"),
        ({"batch": "1,8"}, "1,8"),
        ({"since": "1/2/26"}, "1/2/26"),
    ]:
        with pytest.raises(OrtwatchError, match=named):
            history.trends(**arguments)


def test_it_needs_no_prefect():
    program = "import sys; from ortwatch import History; print('prefect' in sys.modules, 'pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False True\n"
