# Codex, Gemini CLI, opencode and aider, for the tests of `palier wrap`. The tests run them as an ordinary user, who may
# not be able to enter root's checkout, so root installs them under /opt.
packages nodejs npm python3 python3-venv curl
agents=$tools
[ "$(id -u)" != 0 ] || agents=/opt/palier-tests

# Usage: from_npm NAME PACKAGE VERSION
from_npm() {
    local prefix=$agents/$1-$3
    if [ ! -e "$prefix/installed" ]; then
        (umask 022 && npm install --silent --global --prefix "$prefix" "$2@$3" && touch "$prefix/installed")
    fi
    ln -sfn "$prefix" "$tools/$1"
}
from_npm codex @openai/codex 0.177.4
from_npm gemini @google/gemini-cli 0.72.0
from_npm opencode opencode-ai 1.19.5

aider=$agents/aider-0.86.2
if [ ! -e "$aider/installed" ]; then
    (
        umask 022
        /usr/bin/python3 -m venv --clear "$aider"
        "$aider/bin/pip" install --quiet uv==0.13.15
        # Compiled now, since the user who runs the tests cannot write here.
        "$aider/bin/uv" pip install --quiet --no-cache --system-certs --compile-bytecode --python "$aider" aider-chat==0.86.2
        touch "$aider/installed"
    )
fi
ln -sfn "$aider" "$tools/aider"
