# shellcheck shell=bash disable=SC2034
# Sourced from the root of the checkout. Picks a GCC that targets glibc 2.28, so that one binary
# runs on every distribution from RHEL 8 on. It comes from conda-forge on first use.
# Sets CC, CXX, AR, `linker`, `strip` and `toolchain_name`.

# shellcheck source=scripts/common.sh
. scripts/common.sh

install_toolchain() {
    local platform=linux-64 tool
    [ "$(uname -m)" = x86_64 ] || platform=linux-$(uname -m)
    say "Installing conda-forge's GCC for glibc 2.28 into $1"
    micromamba create -q -y -p "$1" --override-channels -c conda-forge \
        "gxx_impl_$platform=14" "sysroot_$platform=2.28" || return
    tool=$1/bin/$(uname -m)-conda-linux-gnu

    # This GCC would write its own library folder into each binary's search path.
    "$tool-gcc" -dumpspecs | sed 's/%{!static:-rpath [^}]*}//' >"$1/link.specs"
    # rustc tells the kind of linker by the end of its name.
    printf '#!/bin/sh\nexec "%s" -specs="%s" "$@"\n' "$tool-gcc" "$1/link.specs" >"$1/portable-gcc"
    chmod +x "$1/portable-gcc"
}

if have micromamba; then
    toolchain_name=gcc14-glibc2.28
    cached "toolchain-$toolchain_name" install_toolchain
    tool=$SPULSE_CACHE/toolchain-$toolchain_name/bin/$(uname -m)-conda-linux-gnu
    export CC=$tool-gcc CXX=$tool-g++ AR=$tool-ar
    linker=$SPULSE_CACHE/toolchain-$toolchain_name/portable-gcc strip=$tool-strip
else
    say "Without micromamba this machine's compiler is used, so the result needs this machine's glibc or later."
    toolchain_name='' linker=cc strip=strip
fi
