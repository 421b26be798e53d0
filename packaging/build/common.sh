# shellcheck shell=bash disable=SC2034
# Sourced from the root of the checkout: what every packaging script needs to know.

version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
# Raise RELEASE to have a rebuild of the same version count as an upgrade.
release=${RELEASE:-1}
portable=${PORTABLE_DIR:-$PWD/target/portable}
packages=${PACKAGES_DIR:-$PWD/dist}
# Not exported here: Cargo would compile every crate that has C, and all above them, after each commit.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
umask 022

# Who made the packages, as the builder has told Debian's tools or rpm. Failing that, it is the
# builder's mailbox on this machine.
case ${DEBEMAIL:-} in
*'<'*) deb_packager=$DEBEMAIL ;;
?*) deb_packager="${DEBFULLNAME:-$(id -un)} <$DEBEMAIL>" ;;
*) deb_packager='' ;;
esac
rpm_packager=$(rpm --eval '%{?packager}' 2>/dev/null) || true
local_packager="${DEBFULLNAME:-Local build} <$(id -un)@$(uname -n)>"

# Makes $work, a folder that goes when the script ends.
make_work_folder() {
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    mkdir -p "$packages"
}
