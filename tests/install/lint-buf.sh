# The linter of the API.
command -v npm > /dev/null || packages nodejs npm
[ -x "$tools/node_modules/.bin/buf" ] || npm install --silent --prefix "$tools" @bufbuild/buf@1.76.0
