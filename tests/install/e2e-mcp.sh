# The official MCP client for Python, where an ordinary user can run it. Vibe brings the previous major version.
packages python3 python3-venv
mcp=$tools/mcp-2.4.1
[ "$(id -u)" != 0 ] || mcp=/opt/palier-tests/mcp-2.4.1
if [ ! -e "$mcp/installed" ]; then
    (
        umask 022
        /usr/bin/python3 -m venv --clear "$mcp"
        "$mcp/bin/pip" install --quiet mcp==2.4.1
        touch "$mcp/installed"
    )
fi
ln -sfn "$mcp" "$tools/mcp"
