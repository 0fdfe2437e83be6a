# Shared by the scripts beside it. Source it, then call `use_venv ROOT [EXTRA]`.
#
# use_venv makes ROOT/.venv if need be, installs the checkout in it (editable, with the optional
# dependencies named EXTRA) and puts it first on PATH. It installs again only when pyproject.toml
# has changed. It writes to stderr alone, so a script's stdout stays its own.

_die() {
    printf '%s\n' "$@" >&2
    exit 2
}

_find_python() {
    for _python in ${PYTHON:+"$PYTHON"} python3 python3.14 python3.13 python3.12 python3.11 python; do
        if "$_python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            return
        fi
        [ "$_python" != "${PYTHON:-}" ] || _die "PYTHON=$PYTHON is not Python 3.11 or newer."
    done
    _die "Perdure needs Python 3.11 or newer, and none is on PATH." \
        "Install one, or name it: PYTHON=/path/to/python3 sh $0"
}

_make_venv() {
    _find_python
    echo "Making a virtual environment in $_venv" >&2
    rm -rf "$_venv"
    "$_python" -m venv "$_venv" >&2 ||
        _die "$_python could not make a virtual environment." \
            "On Debian and Ubuntu, install the package python3-venv and try again."
    printf '%s\n' "$_venv" >"$_venv/.made-at"
}

use_venv() {
    _root=$(CDPATH='' cd -- "$1" && pwd -P) || exit 2
    _venv=$_root/.venv
    _stamp=$_venv/.installed${2:+-$2}
    # Without cached bytecode, every process that Perdure starts compiles its imports anew.
    unset PYTHONDONTWRITEBYTECODE
    # An environment holds absolute paths, so one that was moved or copied is made again.
    if [ "$(cat "$_venv/.made-at" 2>/dev/null)" != "$_venv" ] || [ ! -x "$_venv/bin/python" ]; then
        _make_venv
    fi
    if [ "$(cat "$_stamp" 2>/dev/null)" != "$(cat "$_root/pyproject.toml")" ]; then
        echo "Installing Perdure and its dependencies" >&2
        (cd "$_root" && "$_venv/bin/python" -m pip install --quiet --disable-pip-version-check \
            --editable ".${2:+[$2]}") >&2 || _die "pip failed; its reason is above."
        cat "$_root/pyproject.toml" >"$_stamp"
        cat "$_root/pyproject.toml" >"$_venv/.installed" # Every extra includes the plain install.
    fi
    VIRTUAL_ENV=$_venv
    PATH=$_venv/bin:$PATH
    export VIRTUAL_ENV PATH
}
