# Docker's engine. It is only unpacked, so that no service starts and a Docker that is installed stays as it is.
packages runc libdevmapper1.02.1 binutils iproute2
if [ ! -e "$tools/docker" ]; then
    mkdir -p "$tools/docker.new"
    (
        cd "$tools/docker.new"
        apt-get download -qq docker.io containerd
        for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
    )
    mv "$tools/docker.new" "$tools/docker"
fi
