#!/bin/bash
# rpm.sh spulse|plugin: packs the binary in target/portable as an RPM.
# rpm.sh source: makes the source RPM, with every Rust dependency inside.
set -euo pipefail
cd "$(dirname "$0")/../.."
. packaging/build/common.sh
make_work_folder
export SOURCE_DATE_EPOCH

packager=${rpm_packager:-${deb_packager:-$local_packager}}
spec=packaging/rpm/spulse.spec
if ! grep -qx "Version: *$version" $spec; then
    echo "$spec is not at version $version" >&2
    exit 1
fi
git ls-files -z | tar --null --files-from=- --transform "s|^|spulse-$version/|S" \
    --owner=0 --group=0 --mode=go-w -czf "$work/spulse-$version.tar.gz"

rpmbuild_with() {
    rpmbuild --quiet --define "_topdir $work" --define "_sourcedir $work" --define "_rpmdir $packages" \
        --define "_srcrpmdir $packages" --define '_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' \
        --define "build_number $release" --define "packager $packager" --define '_buildhost localhost' "$@" $spec
}

# RHEL 8 reads gzip whichever rpm wrote it.
binary=(-bb --define "prebuilt $portable" --define '_binary_payload w6.gzdio')
case $1 in
spulse)
    rm -f "$packages"/spulse-[0-9]*."$(uname -m)".rpm
    rpmbuild_with "${binary[@]}"
    ;;
plugin)
    slurm=$(cat "$portable/slurm-version")
    rm -f "$packages/spulse-plugin-slurm${slurm%.*}"-*.rpm
    rpmbuild_with "${binary[@]}" --without daemon --define "slurm_source $SLURM_SOURCE" \
        ${SLURM_PLUGIN_DIR:+--define "slurm_plugin_dir $SLURM_PLUGIN_DIR"}
    ;;
source)
    cargo vendor --quiet --locked "$work/vendor" >/dev/null
    printf '%s\n' 'source.crates-io.replace-with = "vendored"' 'source.vendored.directory = "vendor"' \
        >"$work/vendor/config.toml"
    packaging/build/notices.sh spulse >"$work/vendor/spulse.notices"
    packaging/build/notices.sh spulse-plugin >"$work/vendor/plugin.notices"
    tar -C "$work" --owner=0 --group=0 -c vendor | gzip -3 >"$work/spulse-$version-vendor.tar.gz"
    rm -f "$packages"/spulse-*.src.rpm
    rpmbuild_with -bs --define '_source_payload w0.gzdio'
    ;;
esac
