# shellcheck shell=bash disable=SC2016,SC2034
# The RPMs' files, scripts and dependencies, under Debian's dnf.

format=rpm
# Debian's Slurm is told of the folder in which RHEL's looks by itself.
more_slurm_conf=PluginDir=/usr/lib64/slurm:$(echo /usr/lib/*/slurm-wlm)

# rpm's database is empty here. This package stands for what RHEL 8 has, and offers the symbol
# versions of its real glibc, so dnf refuses a package that needs more.
sysroot=$(old_glibc)
{
    printf '%s\n' 'Name: base' 'Version: 8' 'Release: 1' 'Summary: -' 'License: -' 'Provides: /bin/sh systemd tzdata'
    printf 'Provides: libgcc_s.so.1(%s)(64bit)\n' '' GCC_3.0 GCC_3.3 GCC_3.4 GCC_4.2.0 GCC_4.3.0
    printf '%s\n' "$sysroot"/*.so.* | "$(rpm --eval '%{_rpmconfigdir}')/elfdeps" --provides | sed 's/^/Provides: /'
    printf '%s\n' 'Provides: rtld(GNU_HASH)' %description %files
} >"$WORK/base.spec"
rpmbuild --quiet -bb --define "_topdir $WORK/base" "$WORK/base.spec"

install_packages() {
    on head 'cat >/tmp/base.rpm; rpm -U --replacepkgs /tmp/base.rpm' <"$WORK"/base/RPMS/*/*.rpm
    follow install.md "On RHEL and Rocky" head
}
upgrade_packages() { follow_inline head 'sudo dnf upgrade -y ./spulse-*.$(uname -m).rpm'; }
swap_plugin() { follow_inline head 'sudo dnf install -y --allowerasing ./spulse-plugin-*.rpm'; }
remove_packages() { follow_inline head "sudo dnf remove -y spulse 'spulse-plugin-*'"; }
# shellcheck source=tests/packages/lifecycle.sh
. tests/packages/lifecycle.sh
