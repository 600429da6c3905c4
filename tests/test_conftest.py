import pytest

SKIPPING_TEST = "import pytest\n{mark}\ndef test_it(): pytest.skip('no engine')"
SKIPPING_MODULE = "import pytest\npytest.skip('no engine', allow_module_level=True)"
EXPECTED_FAILURE = "import pytest\n@pytest.mark.xfail\ndef test_it(): assert False"


@pytest.mark.parametrize(
    ("ci", "source", "outcome"),
    [
        pytest.param("", SKIPPING_TEST.format(mark=""), "skipped", id="on a laptop"),
        pytest.param("true", SKIPPING_TEST.format(mark=""), "failed", id="in CI"),
        pytest.param("true", SKIPPING_MODULE, "errors", id="a whole module in CI"),
        pytest.param("true", EXPECTED_FAILURE, "xfailed", id="an expected failure is no skip"),
        pytest.param("", SKIPPING_TEST.format(mark="@pytest.mark.gpu"), "failed", id="a GPU check"),
    ],
)
def test_a_skip_fails_where_it_would_look_like_a_pass(pytester, pytestconfig, monkeypatch, ci, source, outcome):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeini("[pytest]\nmarkers = gpu")
    pytester.makepyfile(source)
    pytester.runpytest_subprocess("-p", "tests.conftest").assert_outcomes(**{outcome: 1})
