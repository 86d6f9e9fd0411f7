#!/usr/bin/env bash
# Builds FOLDER/hindcast for AArch64, against Debian's arm64 libraries in FOLDER/sysroot.
# A private apt state fetches them, so this needs no root and adds no architecture to dpkg.
set -euo pipefail
folder=$(realpath -m "${1:?usage: cross-aarch64.sh FOLDER}")
source=$(realpath "$(dirname "$0")/..")
sysroot=$folder/sysroot

make_sysroot() {
    local state=$folder/apt package link
    local apt=(apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures::=arm64
        -oAcquire::Languages=none -oDebug::NoLocking=1 -oAPT::Sandbox::User="$(id -un)"
        -oDir::State::Lists="$state/lists" -oDir::State::status="$state/status"
        -oDir::Cache="$state")
    rm -rf "$sysroot" "$state"
    mkdir -p "$state"/{lists,archives}/partial "$sysroot/usr/lib"
    ln -s usr/lib "$sysroot/lib"
    touch "$state/status"
    "${apt[@]}" update || echo "cross-aarch64: going on with the sources that answered" >&2
    "${apt[@]}" install -y --download-only --no-install-recommends "$@" >&2
    for package in "$state"/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$sysroot"
    done
    # An absolute link would lead out, to this machine's own libraries.
    find "$sysroot" -type l -lname '/*' | while read -r link; do
        ln -sfnr "$sysroot$(readlink "$link")" "$link"
    done
    rm -rf "$state"
    echo "$*" >"$sysroot/packages"
}

mapfile -t libraries < <(grep -h '^build ' "$source"/packages/*.txt | grep -oE '\S+-dev\b' | sort -u)
[[ -f $sysroot/packages && $(<"$sysroot/packages") == "${libraries[*]}" ]] ||
    make_sysroot "${libraries[@]}"
[[ -f $folder/build.ninja ]] ||
    cmake -S "$source" -B "$folder" -G Ninja --log-level=WARNING -DHINDCAST_WERROR=ON \
        --toolchain "$source/cmake/aarch64-toolchain.cmake" -DCMAKE_SYSROOT="$sysroot" >&2
cd "$folder"
ninja --quiet hindcast >&2
echo "$folder/hindcast"
