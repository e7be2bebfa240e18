# The peers that Palier is measured beside.
packages bubblewrap python3 python3-venv nodejs npm xz-utils
peers=$tools/peers
if [ ! -x "$peers/bin/rg" ]; then
    rm -rf "$peers" && mkdir -p "$peers/bin"
    npm install --silent --prefix "$peers" @modelcontextprotocol/server-filesystem@2026.8.31
    /usr/bin/python3 -m venv "$peers/python"
    "$peers/python/bin/pip" install --quiet nono-py==0.16.0 sandlock==0.9.0
    # Debian's ripgrep is years behind.
    if command -v micromamba > /dev/null; then
        micromamba create --quiet --yes --prefix "$peers/conda" --channel conda-forge ripgrep
        ln -s "$peers/conda/bin/rg" "$peers/bin/rg"
    else
        packages ripgrep
        ln -s /usr/bin/rg "$peers/bin/rg"
    fi
fi
