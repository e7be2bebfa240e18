# Mistral Vibe, which pins its own dependencies and needs a newer Python than Debian 12 has. The tests run it as an
# ordinary user, who may not be able to enter root's checkout, so root installs it under /opt.
vibe=$tools/vibe-3.0.2
[ "$(id -u)" != 0 ] || vibe=/opt/palier-tests/vibe-3.0.2
if [ ! -e "$vibe/installed" ]; then
    command -v micromamba > /dev/null || { echo "install micromamba, which fetches Python for Vibe" >&2; exit 1; }
    (
        umask 022
        rm -rf "$vibe"
        micromamba create --quiet --yes --prefix "$vibe" --channel conda-forge python=3.12 uv
        "$vibe/bin/uv" pip install --quiet --compile-bytecode --python "$vibe/bin/python" mistral-vibe==3.0.2
        touch "$vibe/installed"
    )
fi
ln -sfn "$vibe" "$tools/vibe"
