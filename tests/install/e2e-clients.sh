# Stock gRPC clients.
packages python3 python3-venv
if [ ! -x "$tools/clients/bin/grpcurl" ]; then
    /usr/bin/python3 -m venv --clear "$tools/clients"
    "$tools/clients/bin/pip" install --quiet 'grpcio-tools>=1.76,<2'
    if ! command -v grpcurl > /dev/null; then
        command -v micromamba > /dev/null || { echo "install grpcurl, or micromamba to fetch it" >&2; exit 1; }
        micromamba create --quiet --yes --prefix "$tools/conda" --channel conda-forge grpcurl
        PATH=$tools/conda/bin:$PATH
    fi
    ln -s "$(command -v grpcurl)" "$tools/clients/bin/grpcurl"
fi
