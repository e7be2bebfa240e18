# The peers that Palier is measured beside, and real source to search.
# shellcheck source=/dev/null
source "$(dirname "$0")/install/peers.sh"
if [ ! -d "$tools/linux-source" ]; then
    scratch=$(mktemp -d -p "$tools")
    chmod 777 "$scratch"
    package=$(apt-cache depends linux-source | awk '/Depends: linux-source-/ { print $2; exit }')
    (cd "$scratch" && apt-get download -qq "$package")
    dpkg-deb --fsys-tarfile "$scratch"/*.deb | tar -xO --wildcards '*/linux-source-*.tar.xz' |
        tar -xJ -C "$scratch" --wildcards '*.[ch]'
    mv "$scratch/$package" "$tools/linux-source"
    rm -rf "$scratch"
fi
