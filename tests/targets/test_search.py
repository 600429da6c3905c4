"""The ONNX Runtime that is measured is the one that the image's application would use."""

import pytest

from ortwatch.records.finding import MeasureError
from tests.support.cache import made_once, output_of, program
from tests.support.command import run
from tests.support.images import derived_image
from tests.support.runtimes import NEWEST

LIBRARY = "/srv/ort/lib/libonnxruntime.so.1"
SYSTEM_PATH = "PATH=/usr/bin:/bin"


def compiled(source, *flags):
    def make(folder):
        folder.mkdir()
        (folder / "main.c").write_text(source)
        output_of(program("gcc"), folder / "main.c", "-o", folder / "main", *flags)

    return made_once("program", (source, flags), make) / "main"


@pytest.fixture(scope="module")
def crowded(ort_image, new_library):
    """Two environments with the package, and a library that nothing points to."""
    dockerfile = f"""
        FROM {ort_image}
        COPY library {LIBRARY}
        COPY --chmod=755 serve /usr/local/bin/serve
        RUN python3 -m venv --without-pip /x/y/env && rm -r /x/y/env/lib && ln -s /opt/venv/lib /x/y/env/lib
    """
    return derived_image("crowded", dockerfile, {"library": new_library, "serve": "#!/x/y/env/bin/python\n"})


@pytest.fixture(scope="module")
def hidden(python_base_image, new_library):
    """A Python without the package, and a library that nothing points to."""
    return derived_image("hidden", f"FROM {python_base_image}\nCOPY library {LIBRARY}", {"library": new_library})


def test_an_environment_that_is_not_on_the_path_is_found(start, ort_image):
    started = start(f"podman:{ort_image}", engine_args=("--env", SYSTEM_PATH))
    assert (started.environment.onnxruntime, started.agent.notes) == (NEWEST, [])
    assert started.environment.onnxruntime_path.startswith("/opt/venv/")


def test_the_python_of_the_command_outranks_the_path_and_ort_dylib_path(start, crowded):
    image = derived_image("serving", f"FROM {crowded}\nENV ORT_DYLIB_PATH={LIBRARY}\nCMD exec serve --port 80")
    started = start(f"podman:{image}")
    assert started.agent.runtime.python == "/x/y/env/bin/python"
    (note,) = started.agent.notes
    assert f"/x/y/env/bin/python was measured, and not that of {LIBRARY} or /opt/venv/bin/python3" in note.message


def test_ort_dylib_path_outranks_a_package_that_the_command_does_not_use(start, crowded):
    started = start(f"podman:{crowded}", engine_args=(f"--env=ORT_DYLIB_PATH={LIBRARY}",))
    assert (started.environment.onnxruntime_path, started.environment.packages) == (LIBRARY, {})
    assert [note.code for note in started.agent.notes] == ["ort-chosen"]


def test_a_python_that_is_named_is_the_only_one_tried(start, crowded):
    with pytest.raises(MeasureError, match="has no onnxruntime package"):
        start(f"podman:{crowded}", python="/usr/bin/python3")
    with pytest.raises(MeasureError, match="Check that /no/python is a Python"):
        start(f"podman:{crowded}", python="/no/python")
    assert start(f"podman:{crowded}", python="/x/y/env/bin/python").environment.onnxruntime == NEWEST


@pytest.mark.parametrize("variable", ["ORT_LIB_LOCATION=/srv/ort", "LD_LIBRARY_PATH=/nothing:/srv/ort/lib"])
def test_a_library_is_found_through_a_variable(start, hidden, variable):
    assert start(f"podman:{hidden}", engine_args=("--env", variable)).environment.onnxruntime_path == LIBRARY


@pytest.mark.parametrize(
    ("step", "path"),
    [
        ("echo /srv/ort/lib > /etc/ld.so.conf.d/ort.conf && ldconfig", LIBRARY),
        (f"ln -s {LIBRARY} /usr/local/lib/", "/usr/local/lib/libonnxruntime.so.1"),
    ],
)
def test_a_library_is_found_in_the_loaders_cache_and_the_usual_folders(start, hidden, step, path):
    started = start("podman:" + derived_image("installed", f"FROM {hidden}\nRUN {step}"))
    assert (started.agent.runtime.library, started.environment.onnxruntime) == (path, NEWEST)


def test_the_library_that_a_program_is_linked_to_outranks_a_package(start, crowded, new_library):
    source = "void *OrtGetApiBase(void); int main(void) { return !OrtGetApiBase(); }"
    server = compiled(source, str(new_library), "-Wl,-rpath,/srv/ort/lib")
    image = derived_image("linked", f'FROM {crowded}\nCOPY server /app/\nCMD ["/app/server"]', {"server": server})
    assert start(f"podman:{image}").agent.runtime.library == LIBRARY


def test_a_statically_linked_program_exits_3_and_is_named(suite, bare_image, portable):
    server = compiled("void *OrtGetApiBase(void) { return 0; } int main(void) { return 0; }")
    dockerfile = f'FROM {bare_image}\nCOPY server /app/\nENTRYPOINT ["/app/server"]'
    outcome = run(suite, "--target", f"podman:{derived_image('static', dockerfile, {'server': server})}")
    assert (outcome.code, outcome.codes()) == (3, ["ort-static"])
    assert outcome.findings()[0]["message"].startswith("/app/server in podman:")


def test_ort_dylib_path_that_names_no_file_is_not_repaired(start, crowded):
    with pytest.raises(MeasureError, match=r"is /opt/gone\.so, and there is no such file"):
        start(f"podman:{crowded}", engine_args=("--env=ORT_DYLIB_PATH=/opt/gone.so",))


def test_an_image_without_a_runtime_exits_3_and_says_where_we_looked(suite, python_base_image):
    outcome = run(suite, "--target", f"podman:{python_base_image}")
    assert (outcome.code, outcome.codes()) == (3, ["ort-not-found"])
    for place in ("/usr/bin/python3", "ORT_DYLIB_PATH", "ORT_LIB_LOCATION", "the loader's cache", "/usr/local/lib"):
        assert place in outcome.findings()[0]["message"]
