# What makes the Debian package, and a parser for its AppArmor profile. `bootstrap` is in e2e-containers.sh.
packages make dpkg-dev binutils

# The profile needs AppArmor 4, which came with Debian 13. It is only unpacked, so no profile reaches this kernel.
if [ ! -d "$tools/apparmor" ]; then
    bootstrap "$tools/apparmor.tar" trixie --variant=extract --include=apparmor
    mkdir -p "$tools/apparmor.new"
    tar -xf "$tools/apparmor.tar" -C "$tools/apparmor.new" ./usr ./etc/apparmor.d
    mv "$tools/apparmor.new" "$tools/apparmor"
    rm "$tools/apparmor.tar"
fi
