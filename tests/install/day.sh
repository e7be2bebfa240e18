# The peers that benches/day races. sandbox-runtime needs socat, and a newer Node than Debian's.
# shellcheck source=/dev/null
source "$(dirname "$0")/install/peers.sh"
packages git gcc libc6-dev make socat
if [ ! -f "$peers/srt/installed" ]; then
    rm -rf "$peers/srt" && mkdir -p "$peers/srt"
    npm install --silent --prefix "$peers/srt" @anthropic-ai/sandbox-runtime@0.0.84
    if command -v micromamba > /dev/null; then
        micromamba create --quiet --yes --prefix "$peers/srt/conda" --channel conda-forge nodejs=22
        ln -s "$peers/srt/conda/bin/node" "$peers/srt/node"
    else
        ln -s "$(command -v node)" "$peers/srt/node"
    fi
    touch "$peers/srt/installed"
fi
