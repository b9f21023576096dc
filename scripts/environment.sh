# Sourced by the entry points: `environment [EXTRA]` makes .venv, installs the project and activates it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

environment() {
    local stamp="$root/.venv/.installed-${1:-base}"
    [ -x "$root/.venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$root/.venv"
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        echo "Installing into .venv ..." >&2
        "$root/.venv/bin/python" -m pip install --quiet --editable "$root${1:+[$1]}"
        cp "$root/pyproject.toml" "$stamp"
    fi
    export PATH="$root/.venv/bin:$PATH"
}
