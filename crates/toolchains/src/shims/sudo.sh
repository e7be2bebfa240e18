#!/usr/bin/env bash
# Stands in for sudo, doas and su. It gains no privilege: it hands apt's commands to the shim beside it.
while (($#)); do
    case $1 in
        -u | --user) shift ;;
        -* | *=* | env | */env) ;;
        *) break ;;
    esac
    shift
done

shims=${0%/*}
if [[ -x $shims/apt-get ]]; then
    case "${1##*/} ${2-}" in
        'apt '* | 'apt-get '* | 'apt-cache '*) exec "$shims/${1##*/}" "${@:2}" ;;
        'dpkg -i' | 'dpkg --install')
            # apt takes a word for a file only if it starts with a directory.
            mapfile -t files < <(realpath -ms -- "${@:3}")
            exec "$shims/apt-get" install "${files[@]}"
            ;;
    esac
    packages='"sudo apt-get install" works: it unpacks packages for this workspace alone. Anything else that needs root'
else
    packages='System packages can be installed only on Debian and Ubuntu. Here, take one from conda-forge. What needs root'
fi
cat >&2 <<END
palier: ${0##*/} cannot work here: the kernel lets no command in this sandbox gain privileges.
Install for the project (a virtual environment, npm install) or for the user (pip install --user, npm install -g,
cargo install), which lasts between sessions. To change a directory outside the workspace, ask for it, or have it
granted in [palier] write.
$packages
needs safety = "yolo", which runs in a throwaway container.
END
exit 1
