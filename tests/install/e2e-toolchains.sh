# Toolchains from outside the distribution. The tests run them as an ordinary user, who may not be able to enter root's
# checkout. So root installs them under /var/opt: commands can read all of /opt anyway, which would prove nothing.
packages nodejs npm git-lfs gnupg maven zip
command -v javac > /dev/null || packages default-jdk-headless
prefix=$tools/toolchains-1
[ "$(id -u)" != 0 ] || prefix=/var/opt/palier-tests/toolchains-1
if [ ! -e "$prefix/installed" ]; then
    command -v micromamba > /dev/null || { echo "install micromamba, which fetches toolchains" >&2; exit 1; }
    (
        umask 022
        rm -rf "$prefix"
        micromamba create --quiet --yes --prefix "$prefix/conda" --channel conda-forge \
            python=3.12 uv mise cmake go-nocgo maven=3.9 nodejs=22 pre-commit ipykernel
        npm install --silent --prefix "$prefix/pnpm-10" pnpm@10 @yarnpkg/cli-dist@4
        npm install --silent --prefix "$prefix/pnpm-12" pnpm@12 yarn@1
        touch "$prefix/installed"
    )
fi
# 1.3 lists every directory above a project.
[ -e "$prefix/bun/node_modules/.bin/bun" ] || (umask 022 && npm install --silent --prefix "$prefix/bun" bun@1.3)
ln -sfn "$prefix" "$tools/toolchains"
