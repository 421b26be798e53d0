# shellcheck shell=bash
# Clean Debian hosts, each a container that boots systemd. They share one network namespace, which
# has nothing but loopback. The caller runs as root in mount and network namespaces of its own.

HOSTS=(head ctl1 ctl2 monitor login node1)
declare -A supervisor init

make_debian_root() {
    say "Installing Debian with Slurm into $1"
    # shellcheck source=/dev/null
    debootstrap --variant=minbase \
        --include=systemd-sysv,dbus,sudo,curl,man-db,procps,tzdata,munge,slurmctld,slurmd,slurm-client \
        "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$1" >/dev/null || return
    # The archive's own Slurm may be older than this machine's, which the plugin is built for.
    cp /etc/apt/sources.list.d/debian.sources "$1/etc/apt/sources.list.d" 2>/dev/null && : >"$1/etc/apt/sources.list"
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$1/usr/sbin/policy-rc.d"
    chroot "$1" sh -ec 'apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get upgrade -qq -y >/dev/null
        DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends rpm dnf >/dev/null
        apt-get clean
        rm -r /usr/sbin/policy-rc.d /var/lib/apt/lists
        systemctl -q disable slurmctld slurmd
        useradd -m -G sudo admin
        useradd -m alice
        echo "admin ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/admin'
}

# The hierarchies in which systemd keeps its processes: one with cgroup v2, or two in hybrid mode.
cgroup_roots() {
    findmnt -rn -t cgroup,cgroup2 -o TARGET,FSTYPE,OPTIONS | awk '$2 == "cgroup2" || /name=systemd/ { print $1 }'
}

# boot HOST [OPTION...]: starts a fresh host. Options go to systemd-nspawn.
boot() {
    local host=$1 root=$WORK/$1/root number=1 name
    shift
    mkdir -p "$WORK/$host/"{root,upper,work}
    mount -t overlay overlay -o "lowerdir=$DEBIAN_ROOT,upperdir=$WORK/$host/upper,workdir=$WORK/$host/work" "$root"
    echo "$host" >"$root/etc/hostname"
    {
        echo "127.0.0.1 localhost"
        for name in "${HOSTS[@]}"; do echo "127.0.0.$((++number)) $name"; done
    } >"$root/etc/hosts"
    (
        for hierarchy in $(cgroup_roots); do
            mkdir "$hierarchy/spulse-test-$$-$host"
            echo $BASHPID >"$hierarchy/spulse-test-$$-$host/cgroup.procs"
        done
        exec systemd-nspawn --quiet --boot --directory "$root" --machine "$host" --register=no --keep-unit \
            --link-journal=no --resolv-conf=off --console=read-only "$@"
    ) </dev/null >"$WORK/$host/console" 2>&1 &
    supervisor[$host]=$!
    eventually "$host to boot" has_booted "$host"
}

has_booted() {
    init[$1]=$(pgrep -P "${supervisor[$1]}" -x systemd) && on "$1" 'systemctl is-system-running' | grep -x running
}

halt_all() {
    local host hierarchy
    for host in "${!supervisor[@]}"; do kill "${supervisor[$host]}" || true; done
    for host in "${!supervisor[@]}"; do
        wait "${supervisor[$host]}" || true
        for hierarchy in $(cgroup_roots); do
            find "$hierarchy/spulse-test-$$-$host" -depth -type d -delete
        done
        umount "$WORK/$host/root"
    done
}

show_journals() {
    local host
    for host in "${!init[@]}"; do
        say "---- $host"
        on "$host" 'journalctl -q --no-pager -n 15 -u spulse; journalctl -q --no-pager -n 25 -u "slurm*"' >&2 || true
    done
}

# on HOST SCRIPT: runs shell commands there as root, and fails as soon as one does.
on() {
    nsenter --target "${init[$1]}" --all env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin LANG=C.UTF-8 HOME=/root \
        DEBIAN_FRONTEND=noninteractive bash -eo pipefail -c "$2"
}

# as USER HOST SCRIPT: the same in a user's home folder. "admin" may use sudo.
as() {
    on "$2" "cd /home/$1; exec runuser -u $1 -- bash -eo pipefail -c $(printf %q "$3")"
}

# deliver HOST FILE...: puts files into the admin's home folder, in place of any packages there.
deliver() {
    local host=$1 file
    shift
    on "$host" 'rm -f /home/admin/*.deb /home/admin/*.rpm; chmod 755 /home/admin'
    for file in "$@"; do
        [[ $file = *.src.rpm ]] || on "$host" "cat >/home/admin/${file##*/}" <"$file"
    done
}

# follow PAGE HEADING HOST: runs, word for word, the `sh` blocks under one heading of the manual.
follow() {
    local commands
    commands=$(awk -v heading="$2" '
        /^```/ { fence = fence ? "" : $0; next }
        !fence && sub(/^#+ /, "") { here = $0 == heading }
        here && fence == "```sh"' "docs/$1")
    [ -n "$commands" ] || die "docs/$1 has no commands under \"$2\""
    say "  $3: $1, $2"
    as admin "$3" "set -x; $commands" >"$WORK/output" 2>&1 </dev/null || die "$(cat "$WORK/output")"
}

# follow_inline HOST COMMAND: runs a command that install.md gives within a sentence.
follow_inline() {
    grep -qF "\`$2\`" docs/install.md || die "docs/install.md does not say: $2"
    check "$2" as admin "$1" "$2"
}

# configure_slurm HOST CONTROLLERS NODE: a plain Slurm that runs as the slurm user and knows nothing of Spulse.
configure_slurm() {
    local controller
    {
        for controller in $2; do echo "SlurmctldHost=$controller"; done
        cat <<CONF
ClusterName=test
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmctldTimeout=10
SlurmctldLogFile=/var/log/slurm/slurmctld.log
CommunicationParameters=NoCtldInAddrAny
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=$3 CPUs=4 RealMemory=1000
${more_slurm_conf:-}
PartitionName=main Nodes=ALL Default=YES
CONF
    } | on "$1" 'cat >/etc/slurm/slurm.conf'
}

# is_reported HOST N: the report has exactly N completed jobs.
is_reported() {
    on "$1" 'spulse report --where state=COMPLETED --measure jobs_ended --format json' | jq -e "debug | .[0].jobs_ended == $2"
}

# is_counted HOST N: so do the metrics.
is_counted() {
    on "$1" 'curl -fsS http://127.0.0.1:10341/metrics' |
        awk -v n="$2" '/^slurm_jobs_ended_total.*state="(completed|COMPLETED)"/ { print; sum += $NF } END { exit sum != n }'
}

is_healthy() {
    on "$1" 'spulse doctor --format json' | jq -e 'debug | all(.level == "ok")'
}
