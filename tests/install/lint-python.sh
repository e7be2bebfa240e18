# The Python client's linters and test runner, with the frameworks that it has adapters for.
packages python3 python3-venv
python_client() {
    local venv=$tools/python-client pins
    pins=$(dirname "$0")/../clients/python/requirements-dev.txt
    ! cmp -s "$pins" "$venv/pins" || return 0
    /usr/bin/python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet uv==0.13.15
    # Compiled now, since the user who runs the tests cannot write here.
    "$venv/bin/uv" pip install --quiet --no-cache --system-certs --compile-bytecode --python "$venv" --requirement "$pins"
    cp "$pins" "$venv/pins"
}
python_client
