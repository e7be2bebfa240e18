#!/usr/bin/env bash
# Usage: apt.sh PALIER. Installs packages from a signed repository of its own, through `palier run`.
# Run it as an ordinary user, with a scratch HOME and XDG_RUNTIME_DIR. It leaves the daemon to its caller.
# shellcheck disable=SC2016
set -euo pipefail
palier=$(realpath "$1")
work=$(mktemp -d "$HOME/apt.XXXXXX")
repository=$work/repository settings=$work/settings triple=$(gcc -print-multiarch)
export GNUPGHOME=$work/gnupg APT_CONFIG=$settings/apt.conf
mkdir -p "$repository" "$settings" "$work"/{first,second,third}
mkdir -m 700 "$GNUPGHOME"
servers=()
trap 'kill "${servers[@]}"; gpgconf --kill gpg-agent; rm -rf "$work"' EXIT

# Usage: put PACKAGE PATH < CONTENTS
put() { install -D /dev/stdin "$work/build/$1/$2"; }

# Usage: pack PACKAGE [FIELD]
pack() {
    printf '%s\n' "Package: $1" 'Version: 1' "Architecture: $(dpkg --print-architecture)" \
        'Maintainer: Nobody <nobody@example.com>' 'Description: a test package' "${@:2}" | put "$1" DEBIAN/control
    dpkg-deb --root-owner-group -Znone --build "$work/build/$1" "$repository/$1.deb" > /dev/null
    {
        dpkg-deb --field "$repository/$1.deb"
        printf 'Filename: ./%s.deb\nSize: %s\nSHA256: %s\n\n' "$1" "$(wc -c < "$repository/$1.deb")" "$(sum "$repository/$1.deb")"
    } >> "$repository/Packages"
}

sum() { sha256sum < "$1" | cut -d ' ' -f 1; }

# Usage: sign KEY
sign() {
    printf 'Date: %s\nSHA256:\n %s %s Packages\n' "$(date -Ru)" "$(sum "$repository/Packages")" "$(wc -c < "$repository/Packages")" |
        gpg --quiet --local-user "$1" --clearsign > "$repository/InRelease"
}

# Serves the repository on a free port, and sets `port`.
serve() {
    local output
    exec {output}< <(exec python3 -um http.server --bind 127.0.0.1 --directory "$repository" 0 2>> "$work/requests")
    servers+=($!)
    read -r _ _ _ _ _ port _ <&"$output"
}

# Usage: sources PORT...
sources() { printf "deb [signed-by=$settings/key.gpg] http://localhost:%s ./\n" "$@" > "$settings/sources.list"; }

# Usage: profile NAME LINE
profile() {
    install -Dm 644 /dev/stdin "${XDG_CONFIG_HOME:-$HOME/.config}/palier/agents/$1.toml" << END
safety = "destructive"
[tools.bash]
permission = "always"
[palier]
env = ["APT_CONFIG"]
read = ["$settings"]
$2
END
}

# Usage: check STATUS COMMAND TEXT... Runs COMMAND in a new session. It must end with STATUS, and print each TEXT.
check() {
    local status=0 output text
    output=$(cd "$work/$workspace" && timeout 60 "$palier" run --agent "$agent" -- bash -ec "$2" 2>&1 < /dev/null) || status=$?
    for text in "${@:3}"; do
        [[ $status == "$1" && $output == *"$text"* ]] && continue
        printf 'FAILED: %s\nwanted status %s and "%s", got status %s and:\n%s\n' "$2" "$1" "$text" "$status" "$output" >&2
        exit 1
    done
    echo "ok: $2"
}

cd "$work"
echo 'const char *greeting(void) { return "hello from the layer"; }' > library.c
printf '#include <stdio.h>\n#include <greet.h>\nint main(void) { puts(greeting()); }\n' > first/main.c
echo 'const char *greeting(void);' | tee greet.h | put libgreet-dev usr/include/greet/greet.h
gcc -shared -fPIC -Wl,-soname,libgreet.so.1 library.c -o libgreet.so.1
gcc -I. first/main.c libgreet.so.1 -o program

# The library is in /lib, as in packages from before /usr was merged.
put libgreet1 "lib/$triple/libgreet.so.1" < libgreet.so.1
pack libgreet1 'Depends: libc6'
put greet usr/bin/greet < program
put greet DEBIAN/postinst << 'END'
#!/bin/sh
touch "$PALIER_SYSTEM/postinst-ran"
update-alternatives --install /usr/bin/salute salute /usr/bin/greet 10
END
pack greet 'Depends: libgreet1'
printf '#!/bin/sh\necho /usr/include/greet /usr/bin/env\n' | put libgreet-dev usr/bin/greet-config
printf 'prefix=/usr\nName: greet\nDescription: greet\nVersion: 1\nCflags: -I${prefix}/include/greet\nLibs: -lgreet\n' |
    put libgreet-dev "usr/lib/$triple/pkgconfig/greet.pc"
ln -s "/lib/$triple/libgreet.so.1" "build/libgreet-dev/usr/lib/$triple/libgreet.so"
ln -s libm.so.6 "build/libgreet-dev/usr/lib/$triple/libonhost.so"
pack libgreet-dev 'Depends: libgreet1'
echo 'not a library' | put other-libc "usr/lib/$triple/libc.so.6"
pack other-libc
printf '#!/bin/sh\necho genuine\n' | put extra usr/bin/extra
pack extra
pack rival 'Conflicts: pkg-config, pkgconf'

for key in trusted stranger; do gpg --quiet --batch --passphrase '' --quick-generate-key "$key" ed25519 sign never 2> /dev/null; done
gpg --export trusted > "$settings/key.gpg"
sign trusted
serve && refused=$port
serve && sources "$port"
# The hook, the proxy and the last two settings stand for a host's own, which must not apply.
cat > "$APT_CONFIG" << END
Dir::Etc { sourcelist "$settings/sources.list"; sourceparts "/dev/null"; };
APT::Update::Pre-Invoke { "false"; };
Acquire::http::Proxy "http://localhost:$refused";
Acquire::AllowInsecureRepositories "true";
APT::Get::AllowUnauthenticated "true";
END
profile packages "hosts = [\"debian\", \"localhost:$port\"]"
profile offline ''
profile reviewer 'workspace = "read-only"'
host_before=$(sum /var/lib/dpkg/status)

# Without the grant, whether apt asks the proxy or not.
agent=offline workspace=first
check 100 'sudo apt-get install greet' 'hosts = ["debian"]'
check 100 'no_proxy= sudo apt-get update' 403 'hosts = ["debian"]'
[[ ! -s $work/requests ]] || { echo 'FAILED: a server that was not granted got a request' >&2 && exit 1; }
agent=reviewer check 100 'apt-get install greet' 'read-only shell'

agent=packages
check 0 'sudo -E env DEBIAN_FRONTEND=noninteractive apt-get install -y greet libgreet-dev; greet' \
    'No maintainer script was run' 'hello from the layer'
check 0 'test ! -e "$PALIER_SYSTEM/postinst-ran"; salute' 'hello from the layer'
check 0 'gcc main.c $(pkg-config --cflags --libs greet) -lonhost -o main; env -u LD_LIBRARY_PATH ./main' 'hello from the layer'
check 0 'read -r ours hosts < <(greet-config); ls "$ours"; echo "[$hosts]"' greet.h '[/usr/bin/env]'
check 0 'apt-cache policy greet; apt list --installed libgreet1; apt search extra' 'Installed: 1' '[installed,automatic]' extra/
agent=offline check 0 'sudo apt install greet; greet' 'already installed' 'hello from the layer'
workspace=second check 127 greet 'not found'
check 0 'apt-get install other-libc; test ! -e "$PALIER_SYSTEM"/root/usr/lib/*/libc.so.6; greet' 'hello from the layer'
check 100 'apt-get install rival' "it is the host's package"
check 0 'sudo apt-get upgrade' 'nothing was upgraded'
check 1 'sudo systemctl start greet' 'sudo cannot work'

# A change that was cut off between its two renames.
check 0 'mv "$PALIER_SYSTEM"/{root,old}; mkdir -p "$PALIER_SYSTEM/next"; apt-get install greet; greet' 'hello from the layer'

# A package that differs from the signed list is refused, and the genuine one is not.
cp "$repository/extra.deb" "$work/second"
sed -i s/genuine/altered/ "$repository/extra.deb"
check 100 'apt-get install extra' 'Hash Sum mismatch'
check 127 extra 'not found'
cp "$work/second/extra.deb" "$repository"
check 0 'apt-get install extra; extra' genuine
workspace=second check 0 'sudo dpkg -i extra.deb; extra' genuine

check 0 'sudo apt-get remove greet; test ! -e "$PALIER_SYSTEM/root/usr/bin/greet"; ./main' 'hello from the layer'
check 127 greet 'not found'
check 0 'sudo apt-get purge --autoremove libgreet-dev; ! ./main' 'libgreet.so.1: cannot open'

# A list that a stranger signed is refused, whatever the options.
workspace=third
sign stranger
check 100 'apt-get update' 'is not signed'
check 100 'apt-get install extra' 'could not be updated'
for option in --allow-unauthenticated --allow-insecure-repositories '-o Acquire::AllowInsecureRepositories=1'; do
    check 100 "apt-get $option install extra" 'always checks signatures'
done
check 127 extra 'not found'

# A second source that is not granted does not stand in the way, and neither do two installs at once.
sign trusted
sources "$port" "$refused"
check 0 'no_proxy= apt-get update -qq' 'going on without'
check 0 'apt-get install extra & apt-get install greet; wait $!; extra; greet' genuine 'hello from the layer'

[[ $(sum /var/lib/dpkg/status) == "$host_before" && ! -e /usr/bin/greet && ! -e /usr/include/greet ]] ||
    { echo 'FAILED: the host changed' >&2 && exit 1; }
