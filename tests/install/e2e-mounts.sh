# A FUSE file system that mirrors a directory, and a source of accounts other than /etc/passwd. bindfs is only unpacked,
# since root needs none of the helpers that its package would bring.
packages libnss-systemd
if [ ! -e "$tools/bindfs" ]; then
    mkdir -p "$tools/bindfs.new"
    (
        cd "$tools/bindfs.new"
        # shellcheck disable=SC2046
        apt-get download -qq bindfs $(apt-cache depends bindfs | awk '$1 == "Depends:" && $2 ~ /^libfuse/ { print $2 }')
        for package in *.deb; do dpkg -x "$package" .; done
    )
    mv "$tools/bindfs.new" "$tools/bindfs"
fi
