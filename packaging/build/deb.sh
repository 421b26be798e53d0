#!/bin/bash
# deb.sh spulse|plugin: packs the binary in target/portable as a DEB.
set -euo pipefail
cd "$(dirname "$0")/../.."
. packaging/build/common.sh
make_work_folder
chmod 755 "$work"
packager=${deb_packager:-${rpm_packager:-$local_packager}}
export SOURCE_DATE_EPOCH DESTDIR=$work PREFIX=/usr ZSH_FOLDER=vendor-completions

case $1 in
spulse)
    name=spulse full_version=$version-$release slurm='' binary=$portable/spulse
    packaging/install.sh spulse "$binary"
    gzip -9n <CHANGELOG.md >"$work/usr/share/doc/spulse/changelog.gz"
    rm "$work/usr/share/doc/spulse/CHANGELOG.md"
    # Debian 12's helpers look for units in /lib, and later releases link that to /usr/lib.
    mkdir "$work/lib"
    mv "$work/usr/lib/systemd" "$work/lib"
    ;;
plugin)
    slurm=$(cat "$portable/slurm-version")
    name=spulse-plugin-slurm${slurm%.*} full_version=$version-$release+slurm$slurm binary=$portable/libspulse.so
    packaging/install.sh plugin "$binary" "$slurm"
    ;;
esac

doc=$work/usr/share/doc/$name
install -D -m 644 "packaging/deb/$1/copyright" "$doc/copyright"
gzip -9n <"$portable/$1.notices" >"$doc/third-party-licences.gz"
gzip -9n >"$doc/changelog.Debian.gz" <<CHANGES
$name ($full_version) unstable; urgency=medium

  * Spulse $version.

 -- $packager  $(date -R -u -d "@$SOURCE_DATE_EPOCH")
CHANGES
overrides=$work/usr/share/lintian/overrides/$name
install -D -m 644 packaging/deb/lintian-overrides "$overrides"
if [ "$packager" = "$local_packager" ]; then
    printf '%s\n' '# DEBEMAIL was not set, so the contact is a mailbox on the machine that built this.' \
        bogus-mail-host bogus-mail-host-in-debian-changelog root-in-contact >>"$overrides"
fi

versions=$(objdump -T "$binary" | grep -oE 'GLIBC_[0-9.]+' | sort -V)
depends="libc6 (>= ${versions##*_}), libgcc-s1 | libgcc1"
if objdump -p "$binary" | grep -F 'libstdc++' >/dev/null; then
    depends+=", libstdc++6 (>= $(c++ -dumpversion))"
fi
size=$(du -sk --apparent-size "$work" | cut -f1)
architecture=$(dpkg --print-architecture)
sums=$(cd "$work" && find . -type f ! -path './etc/*' -printf '%P\n' | sort | xargs -d '\n' md5sum)
mkdir "$work/DEBIAN"
echo "$sums" >"$work/DEBIAN/md5sums"
for file in control conffiles postinst prerm postrm; do
    template=packaging/deb/$1/$file
    [ -f "$template" ] || continue
    sed -e "s|@NAME@|$name|; s|@VERSION@|$full_version|; s|@SLURM@|$slurm|; s|@SIZE@|$size|" \
        -e "s|@ARCHITECTURE@|$architecture|; s|@PACKAGER@|${packager//&/\\\&}|; s/@DEPENDS@/$depends/" \
        "$template" >"$work/DEBIAN/$file"
    [[ $file != p* ]] || chmod 755 "$work/DEBIAN/$file"
done
rm -f "$packages/${name}_"*.deb
dpkg-deb --root-owner-group -Zxz -z1 --build "$work" "$packages"
