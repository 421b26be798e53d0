# shellcheck shell=bash
# What the distributions' own checkers say of the packages, and what the binaries need.

check "lintian finds no error or warning" lintian --allow-root --fail-on error,warning --tag-display-limit 0 dist/*.deb
check "rpmlint finds no error" rpmlint --rpmlintrc packaging/rpm/spulse.rpmlintrc dist/*."$(uname -m)".rpm packaging/rpm/spulse.spec

needs_only_old_libraries() {
    local limit
    # The newest symbol versions of RHEL 8's glibc and libgcc.
    for limit in GLIBC_2.28 GCC_7.0.0; do
        { objdump -p "$1" | grep -oE "${limit%_*}_[A-Z0-9_.]+"; echo $limit; } | sort -V | tail -n 1 | grep -x $limit || return
    done
    ! objdump -p "$1" | grep -E 'NEEDED|PATH' | grep -vE ' (lib(c|m|dl|rt|util|pthread|gcc_s)\.so|ld-linux)'
}

depends_on_no_slurm() {
    ! { dpkg-deb --field dist/spulse-plugin*.deb Depends Pre-Depends Conflicts Breaks &&
        rpm -qp --requires --conflicts dist/spulse-plugin*.rpm; } | grep -i slurm
}

names_its_builder() {
    DEBFULLNAME='R&D' DEBEMAIL=hpc@example.org PACKAGES_DIR=$WORK packaging/build/deb.sh plugin &&
        dpkg-deb --field "$WORK"/*.deb Maintainer | grep -x 'R&D <hpc@example.org>' &&
        echo '%packager HPC <rpm@example.org>' >"$WORK/.rpmmacros" &&
        HOME=$WORK PACKAGES_DIR=$WORK packaging/build/rpm.sh plugin &&
        rpm -qp --queryformat '%{PACKAGER}' "$WORK"/*.rpm | grep -x 'HPC <rpm@example.org>'
}

check "a package names whoever built it" names_its_builder
check "the plugin's packages put no condition on Slurm's" depends_on_no_slurm
for package in dist/*."$(uname -m)".rpm; do rpm2archive - <"$package" | tar -xz -C "$WORK"; done
sysroot=$(old_glibc)
for file in "$WORK"/usr/bin/spulse "$WORK"/usr/lib/spulse/*/libspulse.so; do
    check "the RPM's ${file##*/} needs glibc 2.28 and libgcc alone" needs_only_old_libraries "$file"
done

old_loader=("$sysroot"/ld-linux*.so.* --library-path "$sysroot:${sysroot%/*/sysroot/*}/lib")
old_spulse() { "${old_loader[@]}" "$WORK/usr/bin/spulse" "$@"; }
imports_and_reports() {
    printf '%s\n' 'JobID|User|Submit|Start|End|State|AllocCPUS' \
        '1|ann|2026-01-01T00:00:00|2026-01-01T00:00:00|2026-01-01T02:00:00|COMPLETED|4' |
        old_spulse import - --cluster c --timezone UTC --data-dir "$WORK/data" &&
        old_spulse report --measure cpu_hours --format json --data-dir "$WORK/data" | jq -e '.[0].cpu_hours == 8'
}
check "spulse imports and reports on glibc 2.28" imports_and_reports

serves() (
    "${old_loader[@]}" "$WORK/usr/bin/spulse" serve --config /dev/null --data-dir "$WORK/data" --socket "$WORK/socket" \
        --http 127.0.0.1:0 2>"$WORK/log" &
    trap 'kill $!' EXIT
    eventually "the daemon" grep serving "$WORK/log"
    grep libc-2.28.so "/proc/$!/maps" &&
        old_spulse report --measure cpu_hours --format csv --server "unix:$WORK/socket" | grep -x 8 &&
        curl -fsS "$(grep -o 'http://[0-9.:]*' "$WORK/log")/metrics" | grep '^spulse_' &&
        kill $! && trap - EXIT && wait $!
)
check "the daemon serves gRPC and metrics on glibc 2.28, and stops cleanly" serves

# Slurm's own symbols have no version, and only Slurm can supply them.
binds_to_old_libraries() {
    LD_TRACE_LOADED_OBJECTS=1 LD_WARN=1 LD_BIND_NOW=1 "${old_loader[@]}" "$1" >"$WORK/bound" 2>&1
    grep -F "$sysroot/libc.so.6" "$WORK/bound" && ! grep -E 'not found|, version ' "$WORK/bound"
}
check "glibc 2.28 has every symbol that the plugin takes from it" binds_to_old_libraries "$WORK"/usr/lib/spulse/*/libspulse.so
