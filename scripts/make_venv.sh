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

# Unpacks the distribution's own pip in a temporary folder. That needs no root, and installs nothing on the system.
borrow_pip() {
    borrowed=$(mktemp -d) && trap 'rm -rf "$borrowed"' EXIT
    (cd "$borrowed" && apt-get download python3-pip-whl ca-certificates) >/dev/null 2>&1 || return 1
    for package in "$borrowed"/*.deb; do dpkg-deb --extract "$package" "$borrowed" || return 1; done
    if [ ! -e /etc/ssl/certs/ca-certificates.crt ]; then
        cat "$borrowed"/usr/share/ca-certificates/mozilla/*.crt >"$borrowed/roots.pem"
        export PIP_CERT="${PIP_CERT:-$borrowed/roots.pem}"
    fi
}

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
elif borrow_pip; then
    "$python" -m venv --without-pip "$venv"
    "$venv/bin/python" "$(echo "$borrowed"/usr/share/python-wheels/pip-*.whl)/pip" \
        install --quiet --disable-pip-version-check "$uv"
else
    fail "'$python' can't install packages: it has neither ensurepip nor pip, and apt couldn't fetch one." \
        "Fix: on Debian or Ubuntu, run: sudo apt update && sudo apt install python3-venv"
fi
