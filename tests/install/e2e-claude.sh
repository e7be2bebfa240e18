# Claude Code, which the tests run as an ordinary user, so root installs it under /opt.
packages nodejs npm
claude=$tools/claude-2.1.358
[ "$(id -u)" != 0 ] || claude=/opt/palier-tests/claude-2.1.358
[ -x "$claude/node_modules/@anthropic-ai/claude-code-linux-x64/claude" ] ||
    (umask 022 && npm install --silent --ignore-scripts --prefix "$claude" @anthropic-ai/claude-code-linux-x64@2.1.358)
ln -sfn "$claude/node_modules/@anthropic-ai/claude-code-linux-x64" "$tools/claude"
