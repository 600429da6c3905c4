#!/bin/sh
# Usage: make_venv.sh PYTHON FOLDER. Makes a virtual environment that holds uv, which installs the rest.
set -eu
python=$1
venv=$2
uv=$(grep '^uv==' "$(dirname "$0")/../constraints.txt")

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}
has() { "$python" -c "import $1" 2>/dev/null; }

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
    fail "ortwatch needs Python 3.11 or newer, and '$python' isn't one." \
        "Fix: name one, as in: make run PYTHON=python3.11"

# Debian and Ubuntu package ensurepip apart from Python. Any other installer will do in its place.
if has ensurepip; then
    "$python" -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$uv"
elif command -v uv >/dev/null; then
    "$python" -m venv --without-pip "$venv"
    uv pip install --quiet --python "$venv" "$uv"
elif has pip; then
    "$python" -m venv --without-pip "$venv"
    "$python" -m pip --python "$venv/bin/python" install --quiet "$uv"
else
    fail "'$python' can't install packages: it has neither ensurepip nor pip." \
        "Fix: on Debian or Ubuntu, run: sudo apt install python3-venv"
fi
