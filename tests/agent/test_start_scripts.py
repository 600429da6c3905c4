"""An image's start script is followed to the runtime and the variables of its application, and none of it is run."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest.mock import Mock, patch

import pytest
from uv import find_uv_bin

from ortwatch.agent import discovery
from ortwatch.agent.application import describe
from ortwatch.agent.discovery import PYTHON_IS_NAMED, Search
from ortwatch.agent.shell import applications
from ortwatch.records.finding import MeasureError
from ortwatch.targets.transport.probe import agent_for

BASE_PYTHON = Path(sys.executable).resolve()
SITE = f"lib/python3.{sys.version_info.minor}/site-packages"

ORDINARY = r"""#!/usr/bin/env bash
set -Eeuo pipefail
trap 'echo failed' ERR
: "${DATABASE_URL:?must be set}" "${WORKERS:=2}"
log() { echo "[$(date +%T)] $*" >&2; }
function file_env {
    local var="$1" fileVar="${1}_FILE"
    local val="${2:-}"
    if [ "${!var:-}" ]; then val="${!var}"; elif [ "${!fileVar:-}" ]; then val="$(< "${!fileVar}")"; fi
    export "$var"="$val"
}
file_env OMP_NUM_THREADS 3
[[ -n "${API_KEY:-}" ]] || { log "API_KEY is missing"; exit 1; }
tries=0
until probe -h "${DB_HOST:-db}" >/dev/null 2>&1; do
    tries=$((tries + 1)); (( tries > 30 )) && exit 1
    log "waiting"; sleep 1
done
for i in $(seq 1 5); do probe && break || sleep "$i"; done
python3 - <<'PY'
open("ran", "w").write("it's (not) shell")
PY
if [ "$(id -u)" = 0 ] && [ -z "${DROPPED:-}" ]; then
    chown -R nobody ran
    exec gosu nobody "$BASH_SOURCE" "$@"
fi
export SECRET=$(probe --secret) STARTED="$(date)"
case "${1:-}" in
    -*|"") set -- serve "$@" ;;
    migrate) exec probe ;;
esac
if [ "$1" = serve ]; then
    probe migrate || exit $?
    flags=(--workers "$WORKERS"); flags+=(--port 80)
    exec python3 app/main.py "${flags[@]}" 2>&1
fi
exec "$@"
"""


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def add_package(folder):
    write(folder / "onnxruntime/__init__.py")
    (folder / "onnxruntime/capi").mkdir()


def add_environment(folder):
    subprocess.run([BASE_PYTHON, "-m", "venv", "--without-pip", folder], check=True)
    add_package(folder / SITE)


@pytest.fixture
def image(tmp_path, monkeypatch):
    """A folder that stands for an image: a Python on PATH with the package, and a program that leaves a mark."""
    root = tmp_path / "image"
    write(root / "system/pyvenv.cfg", f"home = {BASE_PYTHON.parent}")
    write(root / "system/bin/probe", f"#!{BASE_PYTHON}\nopen('{root}/ran', 'w')")
    (root / "system/bin/python3").symlink_to(BASE_PYTHON)
    add_package(root / "system" / SITE)
    write(root / "app/main.py", f"open('{root}/ran', 'w')")
    monkeypatch.chdir(root)
    monkeypatch.setattr(discovery, "_pythons", lambda: [f"{root}/system/bin/python3"])
    yield root
    assert not (root / "ran").exists()


def container(image, **variables):
    return {"PATH": f"{image}/system/bin:/usr/bin:/bin", "HOME": str(image), "R": str(image), **variables}


def start_script(image, script):
    write(image / "start.sh", script if script.startswith("#!") else f"#!/bin/bash\n{script}\n")
    return [f"{image}/start.sh"]


def variables_of(image, command):
    (invocation, *others), _ = applications(command, container(image), str(image), lambda: None)
    application = describe(invocation, container(image))
    assert all(describe(other, container(image)) == application for other in others)
    assert (application.python, application.doubt) == (f"{image}/system/bin/python3", "")
    return application.variables


def search(image, script, **variables):
    with patch.dict(os.environ, container(image, **variables), clear=True):
        found = Search(lambda: None, str(image)).from_command(start_script(image, script))
        return found, dict(os.environ)


@pytest.mark.parametrize(
    "script",
    [
        "export X=$R/ort; exec python3 app/main.py",
        "X=$R/ort; export X; python3 app/main.py; rm -f ran",
        "X=$R/ort python3 app/main.py",
        "exec env -u HOME X=$R/ort python3 app/main.py",
        'export X="${X:-$R/ort}"; nohup python3 app/main.py >log 2>&1 &\nwait $!',
        'export X="$R/ort${X:+:$X}"; exec gosu nobody nice -n 5 tini -- python3 app/main.py',
        'export X="$(dirname "$0")/ort"; exec su-exec nobody python3 app/main.py',
        'D="$(cd "$(dirname "${BASH_SOURCE[0]}")" >/dev/null && pwd)"; export X=$D/ort; python3 app/main.py',
        'export X=`dirname $(readlink -f "$0")`/ort; python3 app/main.py',
        "export X=${0%/*}/ort; python3 app/main.py",
        "export X=~/ort; python3 app/main.py | tee log",
        "cd app; cd ..; export X=$PWD/ort; python3 -m main",
        "set -a; . ./settings; set +a; python3 app/main.py",
        "export $(grep -v '^#' settings | xargs); python3 app/main.py",
        'for file in $R/sett*; do source "$file"; done; export X; python3 app/main.py',
        "export X=$R/ort; ./inner.sh python3 app/main.py",
        "sh -c 'export X=$R/ort; exec \"$@\"' sh python3 app/main.py",
        "su nobody -c 'X=$R/ort python3 app/main.py'",
        'export X=$R/ort; (export X=other); X=other probe; sh -c "X=other"; python3 app/main.py',
        "if [ -d app ] && [ ! -f gone ]; then export X=$R/ort; else export X=other; fi; python3 app/main.py",
        'case "$(uname -s)" in Darwin) export X=other;; *) export X=$R/ort;; esac; python3 app/main.py',
        "command -v absent >/dev/null || export X=$R/ort; python3 app/main.py",
        "f() { local X=other; }; export X=$R/ort; f; C='python3 app/main.py'; exec $C",
        "export X=$R/ort; while true; do python3 app/main.py; sleep 1; done",
        "export X=$R/ort; eval 'exec python3 app/main.py'\n)) this is not shell",
    ],
)
def test_a_variable_reaches_the_application_however_the_script_sets_it(image, script):
    write(image / "settings", f"# a comment\nX={image}/ort\n")
    write(image / "inner.sh", '#!/bin/sh\nprobe\nexec "$@"')
    assert variables_of(image, start_script(image, script))["X"] == f"{image}/ort"


@pytest.mark.parametrize("script", ["X=1", "export X=1; unset X", "# export X=1", "f() { export X=1; }", "X=1 true"])
def test_a_variable_that_the_application_does_not_get_is_not_applied(image, script):
    assert "X" not in variables_of(image, start_script(image, f"{script}\nexec python3 app/main.py"))


def test_a_command_in_shell_form_and_a_login_profile_are_followed(image):
    write(image / ".profile", 'export X=1 PATH="$R/system/bin"')
    variables = variables_of(image, ["/bin/sh", "-lc", "Y=2 python3 app/main.py"])
    assert (variables["X"], variables["Y"]) == ("1", "2")


def test_an_ordinary_entry_script_is_neither_refused_nor_run(image):
    add_package(image / "ort")
    found, variables = search(image, ORDINARY)
    assert (found["python"], found["unknown"]) == (f"{image}/system/bin/python3", [])
    assert variables["OMP_NUM_THREADS"] == "3"


def test_many_conditions_do_not_hide_what_is_certain(image):
    add_package(image / "ort")
    conditions = "".join(f"if probe {index}; then export V{index}=1; fi\n" for index in range(40))
    found, _ = search(image, f"export PYTHONPATH=$R/ort\n{conditions}exec python3 app/main.py")
    assert found["origin"] == f"{image}/ort/onnxruntime/__init__.py"


@pytest.mark.parametrize(
    ("script", "folder"),
    [
        ("export PYTHONPATH=$R/ort; exec python3 app/main.py", "ort"),
        ("cd app; PYTHONPATH=../ort exec python3 main.py", "ort"),
        ("exec python3 -u -X dev ort/main.py", "ort"),
        ("cd ort; exec python3 -um main", "ort"),
        ("exec uvicorn --app-dir ort main:app", "ort"),
        ("cd ort; exec python3 ../app/main.py", f"system/{SITE}"),
        ("PYTHONPATH=ort exec python3 -I ort/main.py", f"system/{SITE}"),
        ("PYTHONPATH=ort python3 app/migrate.py; exec python3 app/main.py", f"system/{SITE}"),
    ],
)
def test_the_package_is_the_one_that_the_application_would_import(image, script, folder):
    add_package(image / "ort")
    write(image / "system/bin/uvicorn", "#!/usr/bin/env python3")
    assert search(image, script)[0]["origin"] == f"{image}/{folder}/onnxruntime/__init__.py"


@pytest.mark.parametrize(
    "script",
    [
        ". .venv/bin/activate; exec python app/main.py",
        "export PATH=$R/.venv/bin:$PATH; exec python3 app/main.py",
        "cd app; exec uv run --no-sync main.py",
        "exec poetry run python app/main.py",
        'eval "$(conda shell.bash hook)"; conda activate serve; exec python app/main.py',
        "exec conda run --no-capture-output -n serve python app/main.py",
    ],
)
def test_an_activated_environment_is_measured(image, script):
    add_environment(image / ".venv")
    write(image / ".venv/conda-meta/history")
    write(image / ".venv/etc/conda/activate.d/threads.sh", "export OMP_NUM_THREADS=2")
    write(image / "system/conda-meta/history")
    write(image / "system/bin/conda")
    (image / "system/envs").mkdir()
    (image / "system/envs/serve").symlink_to(image / ".venv")
    found, variables = search(image, script)
    assert Path(found["python"]).parent.resolve() == image / ".venv/bin"
    assert variables.get("OMP_NUM_THREADS") == ("2" if "conda" in script else None)


@pytest.mark.parametrize(
    "script",
    [
        "if probe; then export PYTHONPATH=$R/ort; fi; exec python3 app/main.py",
        "export PYTHONPATH=$(probe); exec python3 app/main.py",
        "export PATH=$(probe):$PATH; exec python3 app/main.py",
        'cd "$(probe)"; exec python3 -m main',
        'eval "$(probe)"; exec python3 app/main.py',
        "probe > made.env; . ./made.env; exec python3 app/main.py",
        "export $(probe); exec python3 app/main.py",
        "exec supervisord",
        "if then fi (",
        'exec "$0"',
    ],
)
def test_a_doubt_is_refused_only_where_there_are_several_runtimes(image, script):
    write(image / "other/optimum/onnxruntime/__init__.py")
    assert search(image, script)[0]["python"] == f"{image}/system/bin/python3"
    add_package(image / "ort")
    found, _ = search(image, script)
    assert found["refused"] == "ambiguous"
    assert set(found["others"]) == {f"{image}/ort/onnxruntime", f"{image}/system/{SITE}/onnxruntime"}


@pytest.mark.parametrize(
    ("install", "refused"),
    [
        ("pip install -U onnxruntime-gpu", True),
        ("python3 -m pip uninstall -y NumPy >/dev/null", True),
        ("if probe; then (uv pip install 'numpy<2'); fi", True),
        ("out=$(conda install -y -c conda-forge onnxruntime=1.20)", True),
        ("sh -c 'cd app && pip3 install -r requirements.txt' & wait", True),
        ("pip install --requirement=/mounted/requirements.txt", True),
        ("pip install $(probe)", True),
        ("pip install -e ./app", True),
        ("cd app; poetry install; cd ..", True),
        ("conda env update -f app/pins.txt", True),
        ("uv sync", True),
        ("exec uv run --with onnxruntime app/main.py", True),
        ("pip install scipy", True),
        ("pip install -r tools.txt", True),
        ("conda remove scipy", True),
        ("uv lock --upgrade", True),
        ("python3 setup.py develop", True),
        ("pip install --no-deps numpy==2.0.0", True),
        ("pip install --no-deps -r tools.txt", True),
        ("probe | xargs pip install", True),
        ("apt-get install -y python3-scipy", True),
        ("apt-get install -y libcudnn9-cuda-12", True),
        ("apt-get -y dist-upgrade", True),
        ("exec uvx serve", True),
        ("exec uv tool run serve", True),
        ("exec pixi run serve", True),
        ("exec hatch run serve", True),
        ("python3 app/main.py & pip install scipy; wait; exit", True),
        ("if then fi (\npip install scipy", True),
        ("exec pixi run --as-is python3 app/main.py", False),
        ("apt-get update && apt-get install -y curl", False),
        ("python3 -m pip install -U pip $EXTRA_PACKAGES; pip cache purge", False),
        ("uv pip install --no-deps debugpy numpydoc msgpack-numpy; pip uninstall -y scipy", False),
        ("pip install --no-deps -e ./app", False),
        ("python3 app/main.py $(probe) create", False),
        ("pip show onnxruntime; echo pip install numpy", False),
        ("[ -d app ] || pip install onnxruntime", False),
    ],
)
def test_a_script_is_refused_if_it_may_change_the_runtime_or_numpy(image, install, refused):
    script = f"{install}\nexec python3 app/main.py"
    assert search(image, script)[0].get("refused") == ("installs" if refused else None)
    assert search(image, script, **{PYTHON_IS_NAMED: "1"})[0]["python"] == sys.executable


def test_an_install_at_start_exits_3_and_says_what_to_do(image):
    found, _ = search(image, "pip install -i https://me:hunter2@index onnxruntime; exec python3 app/main.py")
    connection = Mock(**{"ask.return_value": (found, b"")})
    with pytest.raises(MeasureError, match="runs `pip install`") as raised:
        agent_for(connection, [])
    finding = raised.value.finding
    assert (raised.value.exit_code, finding.code) == (3, "ort-ambiguous")
    assert "--python" in finding.fix and "hunter2" not in finding.message


def add_wheel(folder, name, version):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}/__init__.py", "")
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        for file, text in {"METADATA": metadata, "WHEEL": "Wheel-Version: 1.0\n", "RECORD": ""}.items():
            wheel.writestr(f"{name}-{version}.dist-info/{file}", text)


PROJECT = """
[project]
name = "app"
version = "1"
requires-python = ">=3.8"
dependencies = ["onnxruntime", "numpy<2"]
[dependency-groups]
dev = ["debugpy"]
[tool.uv]
no-index = true
find-links = ["../wheels"]
"""
STALE_LOCK = "sed -i 's/numpy<2/numpy>=2/' pyproject.toml"
OTHER_NUMPY = "uv pip install numpy==2"
INLINE = r"printf '#!/usr/bin/env -S uv run --script\n# /// script\n# dependencies = []\n# ///\n' > main.py"


@pytest.mark.parametrize(
    ("build", "start", "reason"),
    [
        ("", "uv run main.py", ""),
        ("", "cd /; uv --directory $R/app run -qn --locked -- python main.py -U", ""),
        (OTHER_NUMPY, "uv run main.py", "another numpy"),
        (OTHER_NUMPY, "uv run -qn --frozen --env-file .env main.py", "another numpy"),
        (OTHER_NUMPY, "cd /; UV_PROJECT=$R/app UV_NO_SYNC=0 uv run $R/app/main.py", "another numpy"),
        (OTHER_NUMPY, "uv run --no-sync main.py", ""),
        (OTHER_NUMPY, "UV_NO_SYNC=true uv run main.py", ""),
        (OTHER_NUMPY, "uv run --no-project main.py", ""),
        (f"{OTHER_NUMPY}; echo 'managed = false' >> pyproject.toml", "uv run main.py", ""),
        ("rm pyproject.toml", "uv run main.py", ""),
        ("rm -r .venv", "uv run main.py", "another numpy"),
        ("rm uv.lock", "uv run main.py", "uv.lock"),
        (STALE_LOCK, "uv run main.py", "uv.lock"),
        (STALE_LOCK, "UV_FROZEN=1 uv run main.py", ""),
        ("", "uv run -U main.py", "add or upgrade"),
        ("", "uv run --no-sync --with scipy main.py", "add or upgrade"),
        (INLINE, "uv run --no-sync main.py", "inline metadata"),
        (INLINE, "./main.py", "inline metadata"),
        (INLINE, "uv run python main.py", ""),
    ],
)
def test_uv_run_is_refused_only_if_its_sync_may_change_the_runtime_or_numpy(image, build, start, reason):
    (image / "system/bin/uv").symlink_to(find_uv_bin())
    (image / "wheels").mkdir()
    for name, version in [("onnxruntime", 1), ("numpy", 1), ("numpy", 2), ("debugpy", 1)]:
        add_wheel(image / "wheels", name, version)
    write(image / "app/pyproject.toml", PROJECT)
    environment = container(image, UV_OFFLINE="1")
    subprocess.run(["sh", "-ec", f"cd app; uv sync --no-dev\n{build}"], env=environment, check=True)
    files = sorted(image.glob("app/**/*.dist-info")), sorted(image.glob("app/*"))
    found, _ = search(image, f"cd app; {start}")
    if reason:
        assert (found["refused"], reason in found["doubt"]) == ("installs", True)
    else:
        assert found["python"] == f"{image}/app/.venv/bin/python"
    assert files == (sorted(image.glob("app/**/*.dist-info")), sorted(image.glob("app/*")))


@pytest.mark.parametrize(
    ("command", "module"),
    [
        ("python3 app/main.py", "app/main.py"),
        ("cd /; python3 $R/app/main.py", "app/core/paths.py"),
        ("python3 -m app.main", "app/core/paths.py"),
        ("python3 app/main.py", "src/service/paths.py"),
        ("cd /; PYTHONPATH=$R/src python3 $R/app/main.py", "src/paths.py"),
        ("uvicorn service.main:api", f"system/{SITE}/service/paths.py"),
        ("serve", f"system/{SITE}/service/paths.py"),
    ],
)
def test_an_application_that_edits_sys_path_is_refused_where_there_are_several_runtimes(image, command, module):
    for program, package in [("uvicorn", "uvicorn"), ("serve", "service")]:
        source = f"#!/usr/bin/env python3\nimport sys\nfrom {package}.main import main\nsys.exit(main())\n"
        write(image / "system/bin" / program, source)
    write(image / f"system/{SITE}/uvicorn/main.py", "import sys\nsys.path.insert(0, '.')")
    write(image / module, "from sys import path\npath.insert(0, 'ort')")
    assert "refused" not in search(image, command)[0]
    add_package(image / "ort")
    found, _ = search(image, command)
    assert (found["refused"], found["doubt"]) == ("ambiguous", f"{image}/{module} uses sys.path")
    write(image / module, "import sys  # sys.path.insert(0, 'ort')")
    assert "refused" not in search(image, command)[0]


def test_a_numpy_outside_the_environment_is_measured_or_refused(image):
    write(image / "app/numpy/__init__.py")
    write(image / "app/numpy/version.py")
    assert search(image, "python3 app/main.py")[1]["PYTHONPATH"] == f"{image}/app"
    found, _ = search(image, "python3 -c 'import sys; sys.path.insert(0, \"app\")'")
    assert (found["refused"], found["others"][1:]) == ("ambiguous", [f"{image}/app/numpy"])


def test_an_unknown_value_that_chooses_no_runtime_is_named_and_its_known_part_is_kept(image):
    add_package(image / "ort")
    script = "export LD_LIBRARY_PATH=$(probe):/known OMP_NUM_THREADS=$(probe) ID=$(probe); exec python3 app/main.py"
    found, variables = search(image, script, OMP_NUM_THREADS="5")
    assert found["unknown"] == ["LD_LIBRARY_PATH", "OMP_NUM_THREADS"]
    assert (variables["LD_LIBRARY_PATH"], variables["OMP_NUM_THREADS"]) == ("/known", "5")


def test_a_library_that_the_script_exports_is_measured(image):
    write(image / "lib/libonnxruntime.so")
    write(image / "app/server", "\x7fELF ORT_DYLIB_PATH")
    found, _ = search(image, "python3 app/migrate.py; cd app; export ORT_DYLIB_PATH=../lib/libonnxruntime.so; ./server")
    assert found["library"] == f"{image}/lib/libonnxruntime.so"


@pytest.mark.parametrize(("condition", "path"), [("true", "/ort"), ("probe", "/given")])
def test_a_named_python_gets_the_variables_that_can_be_followed(image, condition, path):
    script = f"export OMP_NUM_THREADS=2; if {condition}; then export PYTHONPATH=/ort; fi; exec python3 app/main.py"
    found, variables = search(image, script, PYTHONPATH="/given", **{PYTHON_IS_NAMED: "1"})
    assert (found["python"], variables["OMP_NUM_THREADS"], variables["PYTHONPATH"]) == (sys.executable, "2", path)
