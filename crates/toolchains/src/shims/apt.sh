#!/usr/bin/env bash
# Stands in for apt-get, apt and apt-cache. The real apt resolves, downloads and verifies, with no privilege and with
# its state in $PALIER_SYSTEM. This script then does dpkg's part, in that directory:
#   apt/             apt's settings, lists and downloads, and a status file that joins the host's packages to ours
#   root/            the installed files, laid out like /. Each change builds it anew as next/, from hard links.
#   root/.packages/  each package as it was unpacked
#   bin/             a wrapper for each program
set -euo pipefail
shopt -s nullglob
export PATH=/usr/bin:/bin LC_ALL=C
unset LD_LIBRARY_PATH

say() { echo "palier: $*" >&2; }
fail() { say "$@" && exit 100; }

[[ ${PALIER_SYSTEM-} ]] || fail "${0##*/} cannot work in a read-only shell, which has nowhere to keep packages."
layer=$PALIER_SYSTEM state=$PALIER_SYSTEM/apt root=$PALIER_SYSTEM/root next=$PALIER_SYSTEM/next

# Takes only the host's sources, keys and a few settings, so that its hooks and its proxy do not apply.
configure() {
    apt-config dump Dir::Etc APT::Default-Release Acquire::Check-Date Acquire::Check-Valid-Until Acquire::https::CaInfo
    cat <<END
Dir::Etc { main "/dev/null"; parts "/dev/null"; };
Dir { State "$state"; State::status "$state/status"; Cache "$state"; Cache::pkgcache ""; Log "$state"; };
APT { Get::Assume-Yes "true"; Install-Recommends "false"; Sandbox::User "root"; Update::Error-Mode "any"; };
Acquire { Languages "none"; Retries "1"; };
Debug::NoLocking "true";
// In place of running dpkg, apt writes down what dpkg would have had to do.
Dir::Bin::dpkg "/bin/true";
DPkg { Use-Pty "false"; Pre-Install-Pkgs { "cat > '$state/plan'"; }; Tools::Options::cat::Version "2"; };
END
}

# Locks the layer, and points apt at it.
open_layer() {
    mkdir -p "$state"/{lists,archives}/partial
    exec 9>"$layer/lock"
    flock -n 9 || { say "waiting for another apt command in this workspace." && flock 9; }
    # A change may have been interrupted between its two renames.
    [[ -d $root || ! -d $layer/old ]] || mv "$layer/old" "$root"
    configure >"$state/new" && mv "$state/new" "$state/apt.conf"
    export APT_CONFIG=$state/apt.conf
    perl -00 -ne 'print s/\n*\z/\n\n/r unless $seen{join " ", sort /^(?:Package|Architecture): .*/mg}++' \
        "$root"/.packages/*/.status /var/lib/dpkg/status >"$state/new"
    mv "$state/new" "$state/status"
}

# Runs the real apt-get, and names the grant that it needs if it could not reach a mirror.
unreachable=' 40[37] |Could not connect|Unable to connect|Could not resolve|failure resolving|Could not create a socket'
apt_get() {
    apt-get "$@" 2>&1 | sed -u '/^W: APT had planned for dpkg/,+1d' | tee "$state/output" && return
    ! grep -qE "$unreachable" "$state/output" ||
        say 'a mirror could not be reached. It must be granted: hosts = ["debian"] in the profile'\''s [palier] table' \
            "covers Debian's and Ubuntu's own, and any other needs its name there."
    return 100
}

update() {
    rm -f "$state/updated"
    if ! apt_get update "$@" -q=1; then
        # Most workstations have a vendor's source too, which is not granted. Any other failure is an error.
        reasons=$(sed -n '/^Err:/{n;p}' "$state/output")
        if grep -qv ' 403 ' <<<"$reasons" || ! grep -qE '^(Get|Hit):' "$state/output"; then
            fail "the package lists could not be updated."
        fi
        say "going on without the sources that were refused."
    fi
    touch "$state/updated"
}

update_if_old() { [[ $(find "$state" -maxdepth 1 -name updated -mtime 0) ]] || update; }

# Usage: unpack FILE DIRECTORY
unpack() {
    mkdir -p "$2"/usr/{bin,sbin,lib}
    ln -s usr/{bin,sbin,lib} "$2"
    dpkg-deb --fsys-tarfile "$1" |
        tar -xC "$2" --keep-directory-symlink --no-same-owner --no-same-permissions --exclude=./usr/share/doc
    chmod -R u+rwX "$2"
    # A C library works only with its own loader, and programs name the host's. Such a package is only recorded.
    [[ -z $(find "$2/usr/lib" -maxdepth 2 \( -name 'libc.so.6*' -o -name 'ld-linux*' \)) ]] || rm -r "${2:?}"/*
    { echo 'Status: install ok installed' && dpkg-deb --field "$1"; } >"$2/.status"
    # Names such as lua and libblas.so.3 come from update-alternatives in the postinst, which is read but not run.
    { dpkg-deb --info "$1" postinst 2>/dev/null || true; } |
        perl -0ne 's/\\\n|"//g; print "$1 $2\n" while m{--(?:install|slave)\s+(/\S+)\s+\S+\s+(/\S+)}g' >"$2/.links"
}

in_layer() { [[ -e $next$1 || -L $next$1 ]]; }

# Points links, and paths in text files, at the layer if it has their target, and at the host if not.
relocate() {
    cat /dev/null "$next"/.packages/*/.links | while read -r link target; do
        if [[ -d $next${link%/*} ]] && in_layer "$target" && ! in_layer "$link"; then ln -s "$target" "$next$link"; fi
    done
    find "$next" -name .packages -prune -o -type l \( -lname '/*' -o -xtype l \) -printf '/%P\0%l\0' |
        while read -rd '' link && read -rd '' target; do
            [[ $target == /* ]] || target=$(realpath -ms "${link%/*}/$target")
            ! in_layer "$target" || target=$root$target
            ln -sfn "$target" "$next$link"
        done
    # shellcheck disable=SC2016
    { grep -rIlZE '/usr|/etc/' "$next" --exclude-dir={.packages,include,man} || true; } |
        next=$next root=$root xargs -0r perl -pi -e '
            s{^(\w+ *= *)(?=/usr\b)}{$1$ENV{root}} if $ARGV =~ /\.pc$/;
            s{^(prefix="?)(?=/usr"?$)}{$1$ENV{root}} if $ARGV =~ /-config$/;
            s{(?:(?<![\w/.)\}])|(?<=-[IL]))/(?:usr|etc)/[\w/.+-]+}{-e "$ENV{next}$&" && !-e $& ? "$ENV{root}$&" : $&}ge'
}

# Usage: set_path VARIABLE PATH... Prints shell code that puts those of the layer's PATHs that exist into VARIABLE.
set_path() {
    local path value=
    for path in "${@:2}"; do [[ ! -e $path ]] || value+=:$root/${path#./}; done
    # shellcheck disable=SC2016
    [[ -z $value ]] || printf 'export %s=${%s:+$%s:}%q\n' "$1" "$1" "$1" "${value#:}"
}

# Writes a wrapper for each program. The variables replace the paths that are compiled into it.
write_wrappers() (
    cd "$next"
    mkdir .bin
    {
        mapfile -t libraries < <(find usr/lib -maxdepth 3 -name 'lib*.so*' -printf '%h\n' | sort -u)
        set_path LD_LIBRARY_PATH "${libraries[@]}"
        set_path PERL5LIB usr/{share,lib/*}/{perl5,perl5/5.*,perl/5.*}
        set_path PYTHONPATH usr/lib/python3/dist-packages
        set_path RUBYLIB usr/lib/{,*/}ruby/{vendor_ruby,[0-9]*}
        set_path GEM_PATH usr/{share,lib/*}/rubygems-integration/* usr/lib/ruby/gems/*
        set_path ACLOCAL_PATH usr/share/aclocal
        # shellcheck disable=SC2016
        echo ': "${XDG_DATA_DIRS:=/usr/local/share:/usr/share}"'
        set_path XDG_DATA_DIRS usr/share
        set_path MAGICK_CODER_MODULE_PATH usr/lib/*/ImageMagick-*/modules-*/coders
        set_path MAGICK_CONFIGURE_PATH {etc,usr/share}/ImageMagick-*
        # These hold one path, not a list.
        for setting in M4=usr/bin/m4 BISON_PKGDATADIR=usr/share/bison SWIG_LIB='usr/share/swig[0-9]*' \
            TESSDATA_PREFIX='usr/share/tesseract-ocr/*/tessdata' pandoc_datadir=usr/share/pandoc; do
            for path in ${setting#*=}; do [[ ! -e $path ]] || printf 'export %s=%q\n' "${setting%=*}" "$root/$path"; done
        done
    } >.environment
    for program in usr/{games,sbin,bin}/*; do
        printf '#!/bin/bash\n. %q\nexec %q "$@"\n' "$root/.environment" "$root/$program" >".bin/${program##*/}"
    done
    chmod -R +x .bin
)

# Has apt plan and download a change, and carries it out. The layer is as it was until the renames at the end.
change() {
    rm -rf "$next" "$layer/old" "$state/plan"
    apt_get "$@"
    [[ -s $state/plan ]] || return 0
    mkdir -p "$next/.packages" "$next/usr/lib" "$root/.packages"
    cp -al "$root/.packages" "$next"
    sed '1,/^$/d; /\*\*CONFIGURE\*\*$/d' "$state/plan" | while read -r name _ _ _ file; do
        [[ $file != '**REMOVE**' || -d $root/.packages/$name ]] ||
            fail "nothing was changed: $name would have to be removed, and it is the host's package."
        rm -rf "$next/.packages/$name"
        [[ $file == '**REMOVE**' ]] || unpack "$file" "$next/.packages/$name"
    done
    for package in "$next"/.packages/*; do cp -al --remove-destination "$package/." "$next"; done
    rm -f "$next"/.{status,links}
    relocate
    write_wrappers
    [[ -L $layer/bin ]] || { rm -rf "${layer:?}/bin" && ln -s root/.bin "$layer/bin"; }
    mv "$root" "$layer/old"
    mv "$next" "$root"
    rm -rf "$layer/old" "$state"/archives/*.deb
    say "changed this workspace's packages only, in $root. No maintainer script was run, and no service started."
}

# Only options that are known to leave the signature checks on are passed to a command that downloads.
all=("$@") words=() options=() unknown=
while (($#)); do
    case $1 in
        -o | --option) set -- "-o${2-}" "${@:3}" && continue ;;
        -t | --target-release) options+=("--target-release=${2-}") && shift ;;
        -o[Dd][Pp]kg::* | -oAcquire::Retries=* | --yes | --assume-yes | --) ;;
        --quiet | --fix-broken | --fix-missing | --simulate | --dry-run | --purge | --autoremove | --auto-remove | \
            --no-upgrade | --allow-downgrades | --allow-releaseinfo-change | --*install-recommends | --*install-suggests)
            options+=("$1") ;;
        -*) if [[ $1 =~ ^-[yqfmsV]+(=?[0-9])?$ ]]; then options+=("$1"); else unknown=$1; fi ;;
        *) words+=("$1") ;;
    esac
    shift || true
done

case ${words[0]-help} in
    help) exec "/usr/bin/${0##*/}" "${all[@]}" ;;
    search | show | showpkg | showsrc | policy | list | madison | depends | rdepends | pkgnames)
        open_layer
        (update_if_old) >&2 || true
        exec "/usr/bin/${0##*/}" "${all[@]}" 9>&-
        ;;
esac
[[ -z $unknown ]] || fail "$unknown is refused: here apt takes only common options, and always checks signatures."
open_layer
case ${words[0]} in
    update) update "${options[@]}" ;;
    install)
        if ((${#words[@]} > 1)) && found=$(dpkg-query --admindir="$state" -Wf '${db:Status-Status}\n' "${words[@]:1}" 2>&1) &&
            [[ ${words[*]} != *[*?]* ]] && ! grep -qvx installed <<<"$found"; then
            say "already installed: ${words[*]:1}"
        else
            update_if_old
            change --no-upgrade "${options[@]}" "${words[@]}"
        fi
        ;;
    build-dep | satisfy | download) update_if_old && change "${options[@]}" "${words[@]}" ;;
    remove | purge | autoremove | autopurge) change "${options[@]}" "${words[@]}" ;;
    clean | autoclean) apt_get clean ;;
    *upgrade) say "nothing was upgraded: the host's packages cannot change. To renew one of this workspace's, remove and install it." ;;
    *) fail "${words[0]} does not work here. install, remove, update, search, show, policy and list do, for this workspace alone." ;;
esac
