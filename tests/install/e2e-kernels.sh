# QEMU, the kernels that it boots, and a compiler and programs for aarch64.
packages qemu-system-x86 qemu-system-arm busybox-static cpio e2fsprogs xz-utils binutils gcc libc6-dev git
packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross

# Usage: apt_for ARCH COMMAND ... Runs apt-get or apt-cache with package lists of its own, apart from the system's.
apt_for() {
    local state=$vm_scratch/apt-$1
    local options=(-qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "Dir::State=$state"
        -o "Dir::State::status=/dev/null" -o "Dir::Cache=$state" -o "APT::Sandbox::User=$(id -un)")
    [ -d "$state" ] || { mkdir -p "$state"/{lists,archives}/partial && apt-get "${options[@]}" update >&2; }
    "$2" "${options[@]}" "${@:3}"
}

# Usage: dependency ARCH PACKAGE PREFIX. Names what a package depends on, so that no version is written here.
dependency() {
    apt_for "$1" apt-cache depends "$2" | awk -v prefix="$3" '/Depends:/ && index($2, prefix) == 1 { print $2 }'
}

# Usage: unpack ARCH DIR PACKAGE ... Unpacks packages without installing them.
unpack() {
    local debs deb
    debs=$(mktemp -d -p "$vm_scratch")
    (cd "$debs" && apt_for "$1" apt-get download "${@:3}")
    for deb in "$debs"/*.deb; do dpkg-deb -x "$deb" "$2"; done
}

# Usage: kernel ARCH METAPACKAGE NAME. Keeps the image, and the modules that Palier needs.
kernel() {
    local files=$vm_scratch/$3 kept=$vm_scratch/vm/$3 module
    unpack "$1" "$files" "$(dependency "$1" "$2" linux-image)"
    mkdir -p "$kept"
    cp "$files"/boot/vmlinuz-* "$kept/vmlinuz"
    for module in overlay inet_diag tcp_diag udp_diag; do
        xzcat --force "$(find "$files" -name "$module.ko*")" > "$kept/$module.ko"
    done
}

# Debian's Rust, since a standard library works only with the compiler that built it.
cross_compiler() {
    local rust=$vm_scratch/vm/rust runtime
    runtime=$(dependency amd64 libstd-rust-web-dev libstd-rust-web-)
    # shellcheck disable=SC2046
    unpack amd64 "$rust" rustc-web libstd-rust-web-dev "$runtime"
    unpack arm64 "$rust" libstd-rust-web-dev
    packages $(dependency amd64 "$runtime" libllvm)
}

# The programs that the tests run, with all that they depend on. No package is configured, since nothing here can run it.
aarch64_programs() {
    local root=$vm_scratch/vm/aarch64/root dir deb
    apt_for arm64 apt-get install --download-only --no-install-recommends \
        bash dash coreutils findutils grep sed util-linux mount perl-base git gcc libc6-dev busybox-static > /dev/null
    for dir in bin sbin lib; do mkdir -p "$root/usr/$dir" && ln -s "usr/$dir" "$root/$dir"; done
    for deb in "$vm_scratch"/apt-arm64/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$root"
    done
}

if [ ! -e "$tools/vm/aarch64/root" ]; then
    vm_scratch=$(mktemp -d -p "$tools")
    kernel amd64 linux-image-cloud-amd64 6.1
    kernel amd64 linux-image-6.12-cloud-amd64 6.12
    kernel arm64 linux-image-cloud-arm64 aarch64
    aarch64_programs
    cross_compiler
    rm -rf "$tools/vm"
    mv "$vm_scratch/vm" "$tools/vm"
    rm -rf "$vm_scratch"
fi
