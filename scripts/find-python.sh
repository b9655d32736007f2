#!/bin/sh
# Print the path of the interpreter that .python-version names. Run it from the repository root.
# It tries $PYTHON, then PATH and pyenv, and at last downloads one with uv.
version=$(cat .python-version)

print_if_matching() {
    "$1" -c "import sys; assert sys.version.startswith('$version.'); print(sys.executable)" 2>/dev/null
}

for candidate in "$PYTHON" "python$version" python3 "$(pyenv prefix "$version" 2>/dev/null)/bin/python"; do
    print_if_matching "$candidate" && exit
done

uv=$(command -v uv) || {
    uv=.venv-uv/bin/uv
    python3 -m venv .venv-uv && .venv-uv/bin/python -m pip install uv
} >/dev/null 2>&1
"$uv" python find --system "$version" 2>/dev/null && exit
"$uv" python install --no-bin "$version" >/dev/null 2>&1 && "$uv" python find --system "$version" && exit

echo "error: mfpl needs Python $version; install it from python.org, or run make PYTHON=/path/to/python$version" >&2
exit 1
