# Podman, and a Debian root file system for it. The one image serves yolo sessions and boots systemd.
packages podman runc uidmap slirp4netns iptables mmdebstrap

# Uses this machine's Debian mirrors and download settings, so that `apt-get install` works inside wherever it does here.
debian() {
    local suite sources settings
    suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
    [ "$(id -u)" != 0 ] || apt-get update -qq
    # shellcheck disable=SC2016
    mapfile -t sources < <(apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' 'Origin: Debian' | sort -u)
    [ ${#sources[@]} -gt 0 ] || { echo "apt knows no Debian mirror: run apt-get update" >&2; exit 1; }
    mapfile -t settings < <(apt-config dump | grep -Ei '^Acquire::(Check-|Retries|https?::)' | sed 's/^/--aptopt=/')
    mmdebstrap --quiet --variant=apt --format=tar "${settings[@]}" \
        --include=ca-certificates,systemd,systemd-sysv,libpam-systemd,dbus,dbus-user-session,procps,apparmor,man-db \
        "$suite" "$tools/debian.tar.new" "${sources[@]}"
    mv "$tools/debian.tar.new" "$tools/debian.tar"
}
[ -e "$tools/debian.tar" ] || debian
