# What the Python client's tests need beyond its linters' environment.
# shellcheck source=tests/install/lint-python.sh
source "$(dirname "$0")/install/lint-python.sh"

# Wheels from which the package is built and installed with no index, at the oldest versions that it allows.
python_wheels() {
    local venv=$tools/python-client pins=(hatchling==1.33.0 grpcio==1.66.2 protobuf==4.25.8)
    [ "$(cat "$venv/wheels/pins" 2> /dev/null)" != "${pins[*]}" ] || return 0
    rm -rf "$venv/wheels"
    "$venv/bin/pip" download --quiet --only-binary :all: --dest "$venv/wheels" "${pins[@]}"
    echo "${pins[*]}" > "$venv/wheels/pins"
}
python_wheels
