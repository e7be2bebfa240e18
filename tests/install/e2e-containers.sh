# Podman, and a Debian root file system for it. The one image serves yolo sessions and boots systemd.
packages podman runc uidmap slirp4netns iptables mmdebstrap busybox-static

# Usage: bootstrap TAR SUITE OPTION... Uses this machine's Debian mirrors and download settings, so that `apt-get
# install` works inside wherever it does here.
bootstrap() {
    local tar=$1 suite=$2 own sources settings
    shift 2
    own=$(. /etc/os-release && echo "$VERSION_CODENAME")
    [ "$(id -u)" != 0 ] || apt-get update -qq
    # shellcheck disable=SC2016
    mapfile -t sources < <(apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' 'Origin: Debian' |
        sed "s/ $own/ $suite/" | sort -u)
    [ ${#sources[@]} -gt 0 ] || { echo "apt knows no Debian mirror: run apt-get update" >&2; exit 1; }
    mapfile -t settings < <(apt-config dump | grep -Ei '^Acquire::(Check-|Retries|https?::)' | sed 's/^/--aptopt=/')
    mmdebstrap --quiet --format=tar "${settings[@]}" "$@" "$suite" "$tar.new" "${sources[@]}"
    mv "$tar.new" "$tar"
}

# This machine's own release, so that a binary built here runs inside.
[ -e "$tools/debian.tar" ] || bootstrap "$tools/debian.tar" "$(. /etc/os-release && echo "$VERSION_CODENAME")" \
    --variant=apt --include=ca-certificates,systemd,systemd-sysv,libpam-systemd,dbus,dbus-user-session,procps
