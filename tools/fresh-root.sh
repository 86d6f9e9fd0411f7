#!/usr/bin/env bash
# Proves the README's commands where nothing is installed: in a new Debian root, as an ordinary user.
# shellcheck disable=SC2016 # quoted text is for apt, or for the shell inside the root
set -euo pipefail

usage() {
    cat <<'HELP'
usage: sudo tools/fresh-root.sh [--mirror URL] FOLDER [STEP...]

Makes a minimal Debian root in FOLDER, of this machine's release and from its apt sources, or reuses
the one there. An ordinary user with sudo clones the committed HEAD and runs each STEP:

  demo        ./dev demo
  test        ./dev test
  deb         ./dev package; then installs the .deb in a second minimal root, and uses it there
  'COMMAND'   any other text is a shell command to run in the clone

The default is: demo test deb. HINDCAST_JOBS is passed on. The .NET tests skip, unless DOTNET_ROOT
names an SDK to lend. Every mount and process ends with the script, so FOLDER can simply be removed.
HELP
}

fail() {
    echo "fresh-root: $1" >&2
    exit 1
}

# Lines for sources.list: the mirror given, or else this machine's Debian sources.
sources() {
    if [[ $mirror ]]; then
        echo "deb $mirror $release main"
    else
        apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' 'Origin: Debian' | sort -u
    fi
}

make_base() {
    local base=$folder/base.partial url
    url=$(sources | awk -v release="$release" '$3 == release { print $2; exit }')
    [[ $url ]] || fail "apt knows no Debian mirror for $release; run apt-get update, or give --mirror"
    rm -rf --one-file-system "$base"
    unshare --mount --pid --fork --kill-child \
        debootstrap --variant=minbase --include=sudo "$release" "$base" "$url" >"$folder/base.log" ||
        fail "debootstrap failed; see $folder/base.log"
    sources >"$base/etc/apt/sources.list"
    apt-config dump Acquire::http::Proxy Acquire::https::Proxy >"$base/etc/apt/apt.conf.d/proxy"
    cp /etc/hosts "$base/etc/hosts"
    echo force-unsafe-io >"$base/etc/dpkg/dpkg.cfg.d/unsafe-io"
    printf '#!/bin/sh\nexit 101\n' >"$base/usr/sbin/policy-rc.d" # packages start no services
    chmod 755 "$base/usr/sbin/policy-rc.d"
    chroot "$base" useradd --create-home --shell /bin/bash user
    printf 'Defaults !fqdn\nuser ALL=(ALL) NOPASSWD: ALL\n' >"$base/etc/sudoers.d/user"
    mv "$base" "$folder/base"
}

# Runs in new namespaces. It pivots because a process under chroot may not make a user namespace.
become_user() {
    local root=$1 command=$2 variables=("HINDCAST_JOBS=${HINDCAST_JOBS:-auto}")
    mount --bind "$root" "$root"
    cd "$root"
    mount -t proc proc proc
    mount --bind -o ro proc/sys proc/sys # no package may change the kernel's settings
    mount -t sysfs -o ro sys sys
    mount -t tmpfs shm dev/shm
    mount -t devpts -o newinstance,ptmxmode=666,gid=5 pts dev/pts
    ln -sf pts/ptmx dev/ptmx
    if [[ ${DOTNET_ROOT:-} ]]; then
        mount --mkdir --bind -o ro "$DOTNET_ROOT" opt/dotnet
        variables+=(DOTNET_ROOT=/opt/dotnet)
    fi
    pivot_root . mnt
    hash -r
    umount --lazy /mnt
    cd /home/user
    # This shell stays as process 1, to reap orphans.
    setpriv --reuid user --regid user --init-groups --reset-env \
        env LANG=C.UTF-8 "${variables[@]}" bash -euo pipefail -c "$command" </dev/null || exit
}

# inside ROOT_NAME COMMAND
inside() {
    [[ -d $folder/$1 ]] || cp -a "$folder/base" "$folder/$1"
    unshare --mount --pid --ipc --fork --kill-child \
        bash -euc "$(declare -f become_user); become_user \"\$@\"" - "$folder/$1" "$2"
}

apt_install='sudo apt-get -qq update &&
    sudo DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends >/dev/null'

clone() {
    inside clone "command -v git >/dev/null || { $apt_install git; }"
    git -c safe.directory="$source" -C "$source" bundle create --quiet - HEAD \
        >"$folder/clone/srv/hindcast.bundle"
    inside clone 'git init -q --bare -b main origin.git
        git -C origin.git fetch -q /srv/hindcast.bundle +HEAD:main
        [[ -d hindcast ]] || git clone -q "file://$PWD/origin.git" hindcast
        cd hindcast && git fetch -q && git reset --hard origin/main'
}

# The second root has no compiler and no checkout: only what the package depends on.
try_package() {
    local build=$folder/clone/home/user/hindcast/build
    inside clone 'cd hindcast && rm -f build/*.deb && ./dev demo >/dev/null && ./dev package'
    rm -rf --one-file-system "$folder/installed"
    inside installed true
    cp "$build"/hindcast_*.deb "$build/bank" "$build/orders" "$folder/installed/srv"
    inside installed "$apt_install /srv/hindcast_*.deb"
    inside installed 'hindcast doctor
        exec 3< <(exec /srv/bank) && read -r _ <&3 && bank=$!
        while grep -qs "^State:.R" /proc/$bank/task/*/status; do sleep 0.05; done
        hindcast why $bank | grep -A3 ^DEADLOCK
        hindcast record -o orders.hct -- /srv/orders || (($? == 139))
        hindcast why orders.hct | grep -A3 ^CRASH'
}

mirror=
if [[ ${1:-} == --mirror && $# -ge 2 ]]; then
    mirror=$2
    shift 2
fi
case ${1:-} in
-h | --help) usage && exit ;;
"" | -*) usage >&2 && exit 2 ;;
esac
((EUID == 0)) || fail "making a root needs root; run this with sudo"
command -v debootstrap >/dev/null || fail "debootstrap is missing; apt-get install debootstrap"
source=$(realpath "$(dirname "$0")/..")
release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
folder=$(realpath -m "$1")
shift
(($#)) || set -- demo test deb
if [[ ! -e $folder/base.log ]]; then
    mkdir -m 700 "$folder" || fail "give a new folder, or one that this script made"
    touch "$folder/base.log"
fi
[[ -d $folder/base ]] || make_base
clone
for step; do
    echo "fresh-root: $step" >&2
    case $step in
    demo | test) inside clone "cd hindcast && ./dev $step" ;;
    deb) try_package ;;
    *) inside clone "cd hindcast && $step" ;;
    esac
done
echo "fresh-root: passed" >&2
