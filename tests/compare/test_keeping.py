"""What is kept of a baseline's environment, and for how long. The gate's table has the verdicts that it makes possible.

Most builds here are a package of two files, listed as an agent would list it, so that a copy takes no time.
"""

import os
import stat
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ortwatch.agent.files import file_hash, group_hash
from ortwatch.compare.earlier_builds import require_providers, require_same_build
from ortwatch.compare.keeping import contents_of, keep_baselines
from ortwatch.compare.kept_files import pack
from ortwatch.compare.kept_store import Contents, NotKept, Store
from ortwatch.compare.kept_target import KeptTarget
from ortwatch.db.database import Database
from ortwatch.db.decisions import accept_run, exclude_run
from ortwatch.db.writes import save_run
from ortwatch.records.baseline import Baseline, Comparison, Estimate
from ortwatch.records.environment import Build, Environment
from ortwatch.records.finding import MeasureError
from ortwatch.records.measurement import Measurement
from ortwatch.records.request import TargetOptions, silent
from ortwatch.runners.protocol import Job
from ortwatch.targets.kinds import note_place, parse_target
from ortwatch.targets.transport.agent import LoadedFiles, Runtime
from ortwatch.targets.transport.probe import probe
from ortwatch.verdicts.builds import fingerprint
from tests.support.builds import patched_venv
from tests.support.records import a_result, a_run

pytestmark = pytest.mark.usefixtures("keeping")
MEGABYTE = 1 << 20


class Host:
    def __init__(self, folder, history="history.db"):
        self.package, self.database = folder / "site-packages" / "runtime", Database(str(folder / history))
        self.place = note_place(parse_target(f"venv:{folder}", TargetOptions()))

    def install(self, version):
        """Each version has a megabyte of its own, and shares another."""
        self.package.mkdir(parents=True, exist_ok=True)
        (self.package / "__init__.py").write_text(version.ljust(MEGABYTE))
        (self.package / "weights").write_bytes(bytes(MEGABYTE))

    def run(self, version, verdict="pass", tracked=True):
        self.install(version)
        paths = {"runtime": [str(self.package / "__init__.py")]}
        environment = Environment(files={"runtime": group_hash(map(file_hash, paths["runtime"]))})
        loaded = LoadedFiles(paths, {"runtime": [str(self.package)]}, "/usr/lib/python3.11", paths)
        target = SimpleNamespace(last_agent=SimpleNamespace(loaded_files=loaded, runtime=Runtime()))
        build, purpose = Build(fingerprint(environment), place=self.place), "tracked" if tracked else "candidate"
        run = a_run(a_result(), build=build, environment=environment, verdict=verdict, purpose=purpose)
        saved = save_run(self.database, run)
        return replace(saved, findings=tuple(keep_baselines(self.database, saved, target, release=tracked)))

    def accept(self, run):
        accept_run(self.database, run, (), False, None)
        return keep_baselines(self.database, run, None, release=False)


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def copies_of(run):
    return Store().copies_of(contents_of(run.build, run.environment))


def kept(*runs):
    return [bool(copies_of(run)) for run in runs]


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.glob("objects/*")) // MEGABYTE


def cap_at(monkeypatch, megabytes):
    monkeypatch.setenv("ORTWATCH_KEEP_GB", str(megabytes / 1024))


def test_a_baseline_and_the_latest_other_build_are_kept_and_share_their_equal_files(host, keeping):
    runs = [host.run(version) for version in "abc"]
    assert (kept(*runs), megabytes(keeping)) == ([True, False, True], 3)
    host.run("a")
    assert (kept(*runs), megabytes(keeping)) == ([True, False, False], 2)


def test_a_build_that_is_kept_is_not_written_again(host, keeping):
    host.run("a")
    before = {path: path.stat().st_mtime_ns for path in keeping.glob("*/*")}
    assert host.run("a").findings == ()
    assert {path: path.stat().st_mtime_ns for path in keeping.glob("*/*")} == before


def test_an_old_baseline_is_dropped_by_the_next_run_and_not_by_the_decision(host):
    old, new = host.run("a"), host.run("b", "fail")
    assert host.accept(new) == []
    host.run("b", tracked=False)
    assert kept(old, new) == [True, True]
    host.run("b")
    assert kept(old, new) == [False, True]


def test_an_exclusion_can_be_undone(host):
    run = host.run("a")
    for undo in (False, True):
        exclude_run(host.database, run, undo, None)
        assert keep_baselines(host.database, run, None, release=False) == []
    assert kept(run) == [True]


def test_a_recent_candidate_can_be_accepted_after_it_has_changed_and_an_older_one_warns(host, tmp_path, monkeypatch):
    host.run("a")
    older, recent, *_ = [host.run(version, tracked=False) for version in "bcdef"]
    assert (host.accept(recent), kept(recent)) == ([], [True])
    assert [finding.code for finding in host.accept(older)] == ["baseline-unprotected"]
    monkeypatch.setenv("ORTWATCH_HOME", str(tmp_path / "a host that never ran it"))
    assert host.accept(older) == []


def test_only_the_loaded_files_of_a_package_that_is_not_installed_are_kept(host, tmp_path):
    host.package = tmp_path / "checkout" / "runtime"
    (copy,) = copies_of(host.run("a"))
    assert [os.path.basename(place) for place in copy.files] == ["__init__.py"]


def test_one_history_does_not_drop_what_another_needs(host, tmp_path):
    other = Host(tmp_path, "other.db")
    first = other.run("a")
    host.run("a")
    host.accept(host.run("b"))
    host.run("b")
    assert kept(first) == [True]


def test_a_host_that_runs_the_baselines_build_keeps_its_own_copy(host, tmp_path, monkeypatch):
    first = host.run("a")
    monkeypatch.setenv("ORTWATCH_HOME", str(tmp_path / "another host"))
    assert (host.run("b").findings, kept(first)) == ((), [False])
    host.run("a", tracked=False)
    assert kept(first) == [True]


def test_past_the_cap_there_is_a_warning_and_nothing_new_is_kept(host, tmp_path, keeping, monkeypatch):
    cap_at(monkeypatch, 2.5)
    first, second = host.run("a"), Host(tmp_path, "other.db").run("b")
    (finding,) = second.findings
    assert (finding.code, "ORTWATCH_KEEP_GB" in finding.fix) == ("baseline-unprotected", True)
    assert (kept(first, second), megabytes(keeping)) == ([True, False], 2)


def test_a_baseline_takes_the_room_of_spare_builds_and_of_a_history_that_was_deleted(host, tmp_path, monkeypatch):
    cap_at(monkeypatch, 3.5)
    first, spare, second = host.run("a"), host.run("b"), Host(tmp_path, "second.db").run("c")
    assert kept(first, spare, second) == [True, False, True]
    (tmp_path / "second.db").unlink()
    assert kept(first, second, Host(tmp_path, "third.db").run("d")) == [True, False, True]


@pytest.mark.parametrize(("setting", "is_kept", "warnings"), [("0", False, 0), ("lots", True, 1), ("nan", True, 1)])
def test_a_cap_of_nothing_is_silent_and_one_that_makes_no_sense_is_not(setting, is_kept, warnings, host, monkeypatch):
    monkeypatch.setenv("ORTWATCH_KEEP_GB", setting)
    run = host.run("a")
    assert (kept(run), len(run.findings)) == ([is_kept], warnings)


def test_a_damaged_copy_is_never_started_and_any_build_with_that_file_mends_it(host, keeping):
    run = host.run("a")
    (copy,) = copies_of(run)
    damaged = keeping / "objects" / copy.files["lib/python3.11/site-packages/runtime/weights"]
    damaged.unlink()
    damaged.write_bytes(b"x" * MEGABYTE)
    with pytest.raises(MeasureError, match="was damaged"):
        KeptTarget(copy, {}).start(silent)
    assert (kept(run), list(keeping.glob("started/*"))) == ([False], [])
    host.run("b")
    assert (kept(run), damaged.read_bytes() == bytes(MEGABYTE)) == ([True], True)


def test_what_a_killed_process_left_is_swept(host, keeping):
    host.run("a")
    before = sorted(keeping.rglob("*"))
    (keeping / "started" / "dead").mkdir()
    for name in ("objects/part", f"objects/{'2' * 64}", "copies/.ortwatch-3.part", "started/dead/file"):
        (keeping / name).write_text("half")
    host.run("a")
    assert sorted(keeping.rglob("*")) == before


def test_a_copy_that_fails_on_a_provider_that_its_build_has_is_no_proof_that_the_build_would(host):
    run, ours = host.run("a"), a_result(provider="cuda")
    earlier = KeptTarget(copies_of(run)[0], {})
    failed = Comparison(Estimate("no-baseline"), other=a_result(status="failed"))
    compared = {Job(ours.case, *[None] * 3): Measurement(ours, comparison=failed)}
    baseline = Baseline(1, run.build, run.environment, a_result())
    require_providers(earlier, baseline, compared)
    with pytest.raises(MeasureError, match="can't run cuda"):
        require_providers(
            earlier, replace(baseline, environment=Environment(providers=("CUDAExecutionProvider",))), compared
        )


def test_a_library_is_kept_under_each_name_that_links_to_it(tmp_path):
    (library := tmp_path / "libopenblas-0.3.so").write_text("code")
    (tmp_path / "libcblas.so.3").symlink_to(library.name)
    paths = {library.name: [str(library)]}
    copy, _ = pack(Contents("", {}, {}), LoadedFiles(paths, {}, "/usr/lib/python3.11"), None)
    assert (list(copy.files), copy.links) == ([f"lib/{library.name}"], {"lib/libcblas.so.3": library.name})


def test_a_build_that_changes_between_its_run_and_its_copy_is_not_kept(tmp_path):
    (library := tmp_path / "libruntime.so").write_text("new")
    paths = {library.name: [str(library)]}
    with pytest.raises(NotKept, match="has changed since"):
        pack(Contents("", {library.name: "old"}, {}), LoadedFiles(paths, {}, "/usr/lib/python3.11", paths), None)


def test_a_real_copy_starts_as_its_build_did_and_holds_no_secret(host, cpu_python, tmp_path, keeping, monkeypatch):
    packages = patched_venv(cpu_python, tmp_path / "venv")
    (packages / "sitecustomize.py").touch()
    (packages / "tuning.pth").write_text("import gc")
    (packages / "onnxruntime" / ".env").write_text("hunter2-of-a-file")
    for name in ("ORT_TOKEN", "ORT_CACHE", "SERVICE"):
        monkeypatch.setenv(name, "https://me:hunter2-of-a-variable@host")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    target = parse_target(f"venv:{tmp_path / 'venv'}", TargetOptions())
    with closing(target.start(silent)) as agent:
        environment, _ = probe(agent)
    build = Build(fingerprint(environment), place="0" * 16)
    run = save_run(host.database, a_run(a_result(), build=build, environment=environment))
    assert keep_baselines(host.database, run, target, release=True) == []
    assert stat.S_IMODE(keeping.stat().st_mode) == 0o700
    assert not any(b"hunter2" in path.read_bytes() for path in keeping.glob("*/*"))

    os.rename(tmp_path / "venv", tmp_path / "gone")
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    earlier, baseline = KeptTarget(copies_of(run)[0], {}), Baseline(1, build, environment, a_result())
    with closing(earlier.start(silent)) as agent:
        again, _ = probe(agent)
        keep_baselines(host.database, run, target, release=True)
        assert os.path.isdir(again.onnxruntime_path)
    assert (fingerprint(again), list(keeping.glob("started/*"))) == (build.id, [])
    assert {"sitecustomize", "tuning.pth", "numpy"} < again.files.keys()
    require_same_build(earlier, (build, again), baseline, (build, environment))
    for other, said in ((replace(again, cpus=(999,)), "CPUs"), (replace(again, files={"python": "0"}), "python")):
        with pytest.raises(MeasureError, match=said):
            require_same_build(earlier, (build, other), baseline, (build, environment))
