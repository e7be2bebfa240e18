# QEMU, and the kernel that it boots.
packages qemu-system-x86 busybox-static cpio binutils

# Unpacks the image from Debian's kernel package, without installing it.
kernel() {
    local scratch package
    scratch=$(mktemp -d)
    [ "$(id -u)" != 0 ] || apt-get update -qq
    package=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2; exit }')
    chmod 777 "$scratch"
    (cd "$scratch" && apt-get download -qq "$package" && dpkg-deb --fsys-tarfile ./*.deb | tar -x ./boot)
    cp "$scratch"/boot/vmlinuz-* "$tools/vmlinuz"
    rm -rf "$scratch"
}
[ -e "$tools/vmlinuz" ] || kernel
