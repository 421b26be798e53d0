# shellcheck shell=bash disable=SC2016
# The ways to install from source, each from outside the checkout. To keep this to minutes, two of
# them do not optimise, and those take RocksDB from the cache in place of compiling the bundled source.

checkout=$PWD
check "make install works" make install DESTDIR="$WORK/root" PREFIX=/opt/spulse
check "it leaves a working program, unit and plugin link" bash -ec '
    cd "$1"; opt/spulse/bin/spulse --version; test -f etc/spulse/spulse.toml
    grep -x "ExecStart=/opt/spulse/bin/spulse serve" opt/spulse/lib/systemd/system/spulse.service
    test -f ".$(readlink usr/lib/*/slurm-wlm/jobcomp_spulse.so)"' - "$WORK/root"

ROCKSDB_LIB_DIR=$(scripts/rocksdb static)/lib
export ROCKSDB_LIB_DIR ROCKSDB_STATIC=1
unset ROCKSDB_INCLUDE_DIR
cd "$WORK" || exit

check "cargo install works, with no Slurm" env -u SLURM_SOURCE \
    cargo install --locked --debug --root "$WORK/cargo" --git "file://$checkout" --rev "$(git -C "$checkout" rev-parse HEAD)" spulse
check "its program runs" "$WORK/cargo/bin/spulse" --version

# An empty CARGO_HOME shows that every crate is inside.
check "the source RPM builds with no network" unshare --map-current-user --net \
    env -u RUSTC_WRAPPER PATH="$(rustc --print sysroot)/bin:$PATH" CARGO_HOME="$WORK/empty" CARGO_PROFILE_RELEASE_OPT_LEVEL=0 \
    rpmbuild --rebuild --nodeps --define "_topdir $WORK/rpm" --define "slurm_source $SLURM_SOURCE" \
    --define '_binary_payload w1.gzdio' "$checkout"/dist/*.src.rpm
check "it makes both packages" ls "$WORK"/rpm/RPMS/*/spulse-[0-9]*.rpm "$WORK"/rpm/RPMS/*/spulse-plugin-slurm*.rpm
