"""What every test gets: no telemetry, none of the developer's own state, and no skip that could mislead."""

import os
import pkgutil
import shutil
import tempfile
from collections.abc import Generator
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import is_hypothesis_test, settings

pytest_plugins = ["pytester", *(f"tests.support.{name}" for name in ("runtimes", "images", "docker", "postgres"))]

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}

settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None)
settings.load_profile("quick")


def keep_state_in(folder: Path, patch: pytest.MonkeyPatch) -> None:
    patch.setenv("ORTWATCH_HOME", str(folder / "ortwatch"))
    patch.setenv("ORTWATCH_LOCK", str(folder / "ortwatch.lock"))
    patch.setenv("PREFECT_HOME", str(folder / "prefect"))
    patch.setenv("ORTWATCH_TRTEXEC_REPOSITORY", "localhost/ortwatch-tests/absent")  # which no engine would pull
    patch.setenv("ORTWATCH_KEEP_GB", "0")  # or each first baseline would copy its runtime; see `keeping`
    patch.delenv("ORTWATCH_DB", raising=False)
    patch.delenv("ORTWATCH_NOTIFY", raising=False)
    patch.delenv("ORTWATCH_DASHBOARD_URL", raising=False)
    patch.delenv("ORTWATCH_DASHBOARD_PASSWORD", raising=False)
    patch.delenv("PREFECT_API_URL", raising=False)


def pytest_configure(config: pytest.Config) -> None:
    # Prefect reads its settings on import, and wider fixtures start before a test's own, so this can't wait for one.
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    os.environ.update(NO_TELEMETRY)
    folder = tempfile.TemporaryDirectory(prefix="ortwatch-tests-")
    config.add_cleanup(folder.cleanup)
    keep_state_in(Path(folder.name), pytest.MonkeyPatch())


@pytest.fixture(autouse=True)
def own_state(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> None:
    keep_state_in(tmp_path_factory.mktemp("state"), monkeypatch)


@pytest.fixture
def keeping(own_state: None, monkeypatch: pytest.MonkeyPatch) -> Generator[Path]:
    """Baselines are kept as by default, in this folder, which is removed afterwards."""
    monkeypatch.delenv("ORTWATCH_KEEP_GB")
    yield (folder := Path(os.environ["ORTWATCH_HOME"], "kept"))
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def test_data() -> Path:
    """The folder of real models and reports, which are too large or not ours to keep in the repository."""
    folder = os.environ.get("ORTWATCH_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("ORTWATCH_TEST_DATA doesn't name a folder of test data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def ztf(test_data: Path) -> Path:
    if not (test_data / "ztf").is_dir():
        pytest.skip(f"the ZTF models aren't in {test_data / 'ztf'}")
    return test_data / "ztf"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    """A file stays on one worker, so that its server starts once.

    So do all containers, since Podman's commands can fail while another removes an image.
    """
    for item in items:
        imported = {
            getattr(value, "__module__", getattr(value, "__name__", "")) for value in vars(item.module).values()
        }
        by_fixture = any(
            name in ("podman", "real_engine", "docker_daemon") or name.endswith("_image") for name in item.fixturenames
        )
        contained = by_fixture or imported & {"tests.support.images", "tests.support.sandbox", "tests.support.trtexec"}
        item.add_marker(pytest.mark.xdist_group("containers" if contained else item.module.__name__))


def pytest_collection_finish(session: pytest.Session) -> None:
    """Import all our modules before any property test runs, so that it draws the same examples in every selection.

    Whatever the seed, Hypothesis also draws the literals of the local modules that have been imported.
    """
    if any(is_hypothesis_test(getattr(item, "obj", None)) for item in session.items):
        for package in ("ortwatch", "benchmarks", "scripts"):
            for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
                if not module.name.endswith(("__main__", ".migrations.env")):
                    import_module(module.name)


def fail_if_skipped(report: pytest.TestReport | pytest.CollectReport, why: str) -> None:
    if report.skipped and isinstance(report.longrepr, tuple):  # an expected failure is "skipped" too, but has no tuple
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]}\n{why}"


def forbid_skip_in_ci(report: pytest.TestReport | pytest.CollectReport) -> None:
    if os.environ.get("CI") == "true":
        fail_if_skipped(report, "No test may skip in CI: install what it needs in .ci/run.")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if item.get_closest_marker("gpu"):
        fail_if_skipped(report, "A GPU check that didn't run is not a pass.")
    forbid_skip_in_ci(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    forbid_skip_in_ci(report)
    return report
