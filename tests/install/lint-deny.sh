# The checker of the dependencies' licences.
if [ ! -x "$tools/deny/bin/cargo-deny" ]; then
    if command -v micromamba > /dev/null; then
        micromamba create --quiet --yes --prefix "$tools/deny" --channel conda-forge cargo-deny=0.19.0
    else
        cargo install --quiet --locked --root "$tools/deny" cargo-deny@0.19.0
    fi
fi
