# Stock gRPC clients, and the programs that the examples in the docs use. Python's come from e2e-python.sh.
packages nodejs npm jq sqlite3
mkdir -p "$tools/clients/bin"
if [ ! -x "$tools/clients/bin/grpcurl" ]; then
    if ! command -v grpcurl > /dev/null; then
        command -v micromamba > /dev/null || { echo "install grpcurl, or micromamba to fetch it" >&2; exit 1; }
        micromamba create --quiet --yes --prefix "$tools/conda" --channel conda-forge grpcurl=1.9.3
        PATH=$tools/conda/bin:$PATH
    fi
    ln -sf "$(command -v grpcurl)" "$tools/clients/bin/grpcurl"
fi
[ -x "$tools/clients/node_modules/.bin/tsx" ] ||
    npm install --silent --prefix "$tools/clients" @grpc/grpc-js@1.14.7 @grpc/proto-loader@0.8.1 tsx@4.23.16
