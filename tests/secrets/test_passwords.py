"""Passwords are planted wherever a user can give one, and then looked for in all that ortwatch prints or keeps."""

import gzip
import os
import re
import sqlite3
import sys
from base64 import b64decode
from contextlib import closing

import psycopg
import pytest

from ortwatch import History
from ortwatch.records.home import home
from ortwatch.records.request import Request
from ortwatch.sweeps.records import Sweep
from ortwatch.sweeps.targets import list_targets
from tests.support.chain import suite_of
from tests.support.command import ortwatch
from tests.support.images import derived_image
from tests.support.models import DOUBLE
from tests.support.receiver import receiving
from tests.support.trtexec import use_stand_ins

MARK = b"hunter2"
"""Every password holds it, on both sides of any character that might be taken for its end."""
VARIABLES = {
    "APP_TOKEN": "hunter2-of-a-variable",
    "COLOUR": "hunter2 of an ordinary name",
    "ORT_LICENSE_KEY": "hunter2",
    "ORT_CACHE": "https://me:hunter2/@hunter2@cache.example/engines?sig=hunter2",
    "ORT_STORE": "host=store.example password=hunter2",
}
ENGINE_FLAGS = [
    "--engine-arg=--env=DB_PASSWORD=hunter2 &hunter2",
    *("--engine-arg=-e", "--engine-arg=PGPASS=hunter2"),
    "--engine-arg=--env=ORT_MIRROR=https://hunter2@mirror.example",
]
TELLTALE = """exec:sh -c 'echo "no login with $APP_TOKEN" >&2; exit 1'"""
FORMS = (
    "-H 'X-Api-Key: hunter2' -H 'PRIVATE-TOKEN: hunter2' -u me:hunter2 --key hunter2 GITHUB_PAT=hunter2 "
    """-d '{"password": "hunter2 hunter2"}' https://me:hunter2@example.invalid/"""
)
TELLTALE_IMAGE = """
    FROM {base}
    ENV LOGIN="hunter2 o'hunter2" WORD=swordfish NUMBER=48151623 LONG=hunter2{{}}hunter2
    COPY entry.sh /entry.sh
    ENTRYPOINT ["bash", "/entry.sh"]
""".replace("{{}}", "-abcdefghi" * 200)
# Only the end of what a target prints is kept, and that starts inside the long value.
TELLTALE_ENTRY_POINT = """
set -ex
: "$LONG"
copy=$WORD
echo login "$LOGIN" $WORD $NUMBER "$FROM_A_FLAG" "$FROM_TWO" "$FROM_A_FILE" "$COLOUR" >&2
false
exec "$@"
"""


class Search:
    """Runs commands, and gathers what they print and the reports that they write."""

    def __init__(self, folder):
        self.folder, self.texts = folder / "out", {}
        self.folder.mkdir()

    def command(self, *arguments):
        done = ortwatch(*arguments, **VARIABLES)
        self.texts[f"command {len(self.texts)}, {arguments[0]}"] = (done.stdout + done.stderr).encode()
        return done

    def reports(self, flag, name):
        return [f"{flag}={self.folder}/{name}.{kind}" for kind in ("html", "md", "xml")]

    def write_out(self, *db):
        commands = [
            ("report", *self.reports("--out", "history")),
            *(("export", f"--out={self.folder}/history.{kind}") for kind in ("jsonl", "csv")),
            ("show", "last"),
        ]
        assert [self.command(*each, *db).code for each in commands] == [0] * len(commands)

    def everything(self):
        found = dict(self.texts)
        for root in (self.folder, home(), os.environ["PREFECT_HOME"]):
            for folder, _, names in os.walk(root):
                for path in filter(os.path.isfile, (os.path.join(folder, name) for name in names)):
                    with open(path, "rb") as file:
                        found[path] = file.read()
        for path in [path for path in found if path.endswith(".html")]:
            packed = re.findall(rb"H4sIA[\w+/=]{100,}", found[path])  # gzip, in base64
            found[path] += b"".join(gzip.decompress(b64decode(each)) for each in packed)
            assert b'"runs"' in found[path]
        return found

    def leaks(self):
        near = re.compile(rb".{0,60}%b.{0,20}" % MARK)
        return {
            place: near.search(data, max(data.index(MARK) - 60, 0))[0]
            for place, data in self.everything().items()
            if MARK in data
        }


@pytest.fixture
def search(tmp_path):
    return Search(tmp_path)


@pytest.fixture
def suite(tmp_path):
    return suite_of(tmp_path, 'batches = 1\nproviders = "cpu"\nthreads = 1\nspeed.budget = 0.001\n', double=DOUBLE)


def rows_of(url):
    with psycopg.connect(url) as connection:
        tables = connection.execute("select tablename from pg_tables where schemaname = 'public'").fetchall()
        return repr([connection.execute(f'select * from "{name}"').fetchall() for (name,) in tables]).encode()


@pytest.mark.slow
def test_no_password_given_to_a_run_is_shown_stored_or_sent(search, suite, ort_image, postgres_url, monkeypatch):
    db = f"--db={postgres_url}"
    with receiving() as receiver:
        monkeypatch.setenv("ORTWATCH_NOTIFY", receiver.url)
        flags = suite, db, "--track=app"
        passed = search.command("run", *flags, f"--target=podman:{ort_image}", *ENGINE_FLAGS, "--json")
        lost = search.command("run", *flags, f"--target={TELLTALE}", "--direct", *search.reports("--report", "run"))
    here = search.command("run", suite, db, "--direct", "--json")
    search.write_out(db)
    search.texts |= {"the history": rows_of(postgres_url), "the notices": repr(receiver.messages).encode()}

    assert search.leaks() == {}
    # Each got as far as a place that would have kept it.
    assert (passed.code, lost.code, here.code, len(receiver.messages)) == (0, 3, 0, 1)
    assert passed.json["environment"]["variables"]["ORT_MIRROR"] == "https://mirror.example"
    assert here.json["environment"]["variables"]["ORT_STORE"] == "host=store.example password=***"
    assert b"no login with ***" in search.texts["the history"]
    with closing(sqlite3.connect(home() / "prefect" / "prefect.db")) as prefect:
        ((parameters,),) = prefect.execute("select parameters from flow_run")
    assert "postgresql://ortwatch:***@" in parameters
    assert "--env=DB_PASSWORD=***" in parameters


@pytest.mark.full
def test_no_password_given_to_pip_a_build_or_trtexec_is_shown_or_stored(
    search, suite, ort_image, tmp_path, monkeypatch
):
    use_stand_ins(monkeypatch, "8.6")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    (tmp_path / "Dockerfile").write_text(
        f'FROM {ort_image}\nARG INDEX_TOKEN\nARG PASSWORD\nRUN echo "refused $INDEX_TOKEN and $PASSWORD"; exit 1\n'
    )
    (tmp_path / "axes.toml").write_text(
        'dockerfile = "Dockerfile"\nengine = "podman"\n'
        'build_flags = ["--network=none", "--pull=never", "--build-arg", "PASSWORD=hunter2-of-a-flag"]\n'
        '[axes]\nINDEX_TOKEN = ["hunter2 of an axis hunter2"]'
    )
    with receiving() as index:
        url = f"http://me:hunter2@127.0.0.1:{index.server_port}/simple"
        pip = f"--target=pip:onnxruntime==1.22.0 --no-config --index-url {url}"
        targets = pip, "--target=trtexec:8.6", f"--axes={tmp_path}/axes.toml", *ENGINE_FLAGS
        reports = search.reports("--report", "matrix")
        grid = search.command(
            "matrix", suite, *targets, *reports, "--direct", "--log", "--", "--plugins=a?token=hunter2"
        )
        found = search.command("bisect", suite, "--target=local", pip, "--direct", "--json")
    search.write_out()

    assert search.leaks() == {}
    assert (grid.code, found.code) == (3, 3)
    kept = search.everything()
    assert all(said in kept[f"{search.folder}/history.jsonl"] for said in (b"install-failed", b"refused *** and ***"))
    assert any(b"token=***" in data for path, data in kept.items() if "trtexec-logs" in path)


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "--direct", "postgresql://me:hunter2@127.0.0.1/history"],
        ["history", "postgresql://me:hunter2@127.0.0.1/history"],
        ["history", "--db=mysql://me:hunter2 hunter2@127.0.0.1/history"],
    ],
)
def test_a_url_in_the_wrong_place_is_refused_without_its_password(search, arguments):
    assert (search.command(*arguments).code, search.leaks()) == (2, {})


@pytest.mark.slow
def test_no_form_of_secret_leaves_by_any_way_out(search, suite, ort_image, tmp_path, monkeypatch):
    image = derived_image("telltale", TELLTALE_IMAGE.format(base=ort_image), {"entry.sh": TELLTALE_ENTRY_POINT})
    (tmp_path / "env").write_text("FROM_A_FILE=hunter2 in a file\n")
    flags = "--env=FROM_A_FLAG=hunter2 of a flag", "-e", "FROM_TWO=hunter2-of-two", f"--env-file={tmp_path}/env"
    in_image = f"--target=podman:{image}", *(f"--engine-arg={flag}" for flag in (*flags, "--env=COLOUR"))
    in_command = f"--target=exec:env SHADE=hunter2-shade sh -xc ': $SHADE $COLOUR; exit 1' {FORMS} hunter2-bare python3"
    with receiving() as receiver:
        monkeypatch.setenv("ORTWATCH_NOTIFY", receiver.url)
        named = f"--label=new {FORMS}", f"--track=app {FORMS}"
        traced = search.command("run", suite, *in_image, *named, *search.reports("--report", "run"))
    monkeypatch.delenv("ORTWATCH_NOTIFY")
    others = [
        search.command("doctor", *in_image),
        search.command("bisect", suite, in_command, *in_image, "--direct", "--json"),
        search.command("serve", suite, in_command),
        search.command("exclude", f"new {FORMS}", f"--reason=it showed {VARIABLES['APP_TOKEN']} and {FORMS}"),
    ]
    found = search.command("history", f"--track=app {FORMS}", f"--build=new {FORMS}", "--json")
    search.write_out()
    search.texts["the notices"] = repr(receiver.messages).encode()

    assert search.leaks() == {}
    kept = search.everything()
    assert [place for place, data in kept.items() if re.search(rb"swordfish|48151623", data)] == []
    # Each got as far as a place that would have kept it.
    assert [each.code for each in (traced, *others)] == [3, 3, 3, 2, 0]
    assert "+ echo login '***'" in traced.stdout
    assert "+ : *** ***" in others[1].stdout
    assert (len(receiver.messages), len(found.json["runs"])) == (1, 1)
    assert b"X-Api-Key: ***" in b"".join(data for place, data in kept.items() if "prefect.db" in place)


@pytest.mark.slow
def test_what_the_first_release_stored_in_clear_is_hidden_on_its_way_out(search, suite):
    assert search.command("run", suite, "--direct").code == 0
    target = f"exec:env SHADE=hunter2-shade tunnel {FORMS} hunter2-bare python3"
    history = home() / "history.db"
    with closing(sqlite3.connect(history)) as connection, connection:
        connection.execute("update runs set target = ?1, track = ?1, label = ?2", (target, f"old {FORMS}"))
        connection.execute("update results set track = ?", (target,))
        connection.execute(
            "insert into findings (run, code, severity, message, cases, evidence) "
            "values (1, 'a', 'warning', ?, '[]', ?)",
            (f"{target} didn't start.", "+ TINT=hunter2-tint\n+ login hunter2-tint hunter2-shade"),
        )
    old = history.rename(search.folder.parent / "old.db")
    db = f"--db={old}"
    commands = [("accept", f"old {FORMS}"), ("trend", f"--track={target}", "--json"), ("history",)]
    assert [search.command(*each, db).code for each in commands] == [0, 0, 0]
    search.write_out(db)
    tables = [getattr(History(old), name)(track=target) for name in ("runs", "results", "trends")]
    search.texts["the tables"] = "".join(table.to_csv() for table in tables).encode()

    assert search.leaks() == {}
    assert MARK in old.read_bytes()
    assert [len(table) for table in tables] == [1, 1, 1]


@pytest.mark.slow
def test_commands_that_differ_only_in_hidden_words_never_share_a_track(search, suite, tmp_path):
    (tunnel := tmp_path / "tunnel.sh").write_text('shift; exec "$@"')
    first, second, third = (f"exec:sh {tunnel} hunter2-{host} {sys.executable}" for host in "abc")

    def run(target, *flags):
        return search.command("run", suite, "--direct", "--json", f"--target={target}", *flags)

    assert [run(first, "--track=a").code, run(second, "--track=b").code] == [0, 0]
    assert search.leaks() == {}
    old = (home() / "history.db").rename(tmp_path / "old.db")
    with closing(sqlite3.connect(old)) as connection, connection:  # This is how release 0.1 named them.
        for table in ("runs", "results"):
            connection.execute(f"update {table} set track = iif(track = 'a', ?, ?)", (first, second))
    assert run(second, f"--db={old}").json["results"][0]["baseline_run"] == 2
    refused = run(third, f"--db={old}")
    assert (refused.code, "--track" in refused.json["findings"][0]["fix"]) == (2, True)

    history, shown = History(old), f"exec:sh {tunnel} *** {sys.executable}"
    assert list(history.runs().track) == [shown, f"{shown} 2", f"{shown} 2"]
    assert [list(history.runs(track=name).run) for name in (shown, f"{shown} 2", second)] == [[1], [2, 3], [2, 3]]
    search.write_out(f"--db={old}")
    assert search.command("import", f"{search.folder}/history.jsonl", f"--db={tmp_path}/new.db").code == 0
    assert list(History(tmp_path / "new.db").runs().track) == list(history.runs().track)
    assert search.leaks() == {}


def test_a_sweep_tells_apart_the_targets_that_differ_only_in_hidden_words():
    sweep = Sweep(Request((), "local"), ("local", "exec:tunnel a python3", "exec:tunnel b python3"))
    assert [entry.name for entry in list_targets(sweep)] == ["local", "target 2", "target 3"]


def test_a_variable_with_the_value_of_a_name_hides_nothing(tmp_path):
    suite = suite_of(tmp_path, 'batches = 1\nproviders = "cpu"\nspeed.budget = 0.001\n', detector=DOUBLE)
    commit = "0a1b2c3d4e5f60718293a4b5c6d7e8f901234567"
    variables = {"MODEL": "detector", "APP_ENV": "production", "GITHUB_SHA": commit, "DEPLOYED": commit}
    run = ortwatch("run", suite, "--direct", "--json", f"--label={commit}", "--track=production", **variables).json
    assert (run["results"][0]["model"], run["track"], run["build"]["label"]) == ("detector", "production", commit)
    assert "***" not in repr(run)
    assert commit in ortwatch("accept", commit, **variables).stdout


def test_an_error_still_names_a_target_that_a_variable_names_too():
    assert "exec:absent-launcher" in ortwatch("doctor", "--target=exec:absent-launcher", TOOL="absent-launcher").stderr


@pytest.mark.parametrize("flag", ["--env=COLOUR=hunter2", "--user=app:app"])
def test_serve_refuses_to_store_a_variables_value_and_takes_a_user_and_group(search, suite, flag):
    # No server starts, since the history's URL is refused right after the flags are checked.
    done = search.command("serve", suite, "--target=podman:app", f"--engine-arg={flag}", "--db=mysql://host/history")
    assert (done.code, "Prefect would store" in " ".join(done.stderr.split())) == (2, "hunter2" in flag)
    assert search.leaks() == {}
