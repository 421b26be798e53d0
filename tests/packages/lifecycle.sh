# shellcheck shell=bash disable=SC2016
# The life of the packages on a host that is controller, node and aggregator at once. The caller
# sets `format` to deb or rpm, and defines install_packages, upgrade_packages, swap_plugin and remove_packages.

slurmctld_pid() { on head 'systemctl show --value -p MainPID slurmctld'; }
slurm_files() { on head 'cd /etc/slurm; find . -type f | sort | xargs cksum'; }
run_job() { check "a job runs, and srun says nothing of us" as alice head 'out=$(timeout 120 srun --quiet echo hi 2>&1) || true; echo "$out"; test "$out" = hi'; }
expect_completed() {
    eventually "$1 jobs in the report" is_reported head "$1"
    eventually "$1 jobs in the metrics" is_counted head "$1"
    say "  ok: the report and the metrics have $1 completed"
}

boot head
configure_slurm head head head
# The RPM test names this folder in slurm.conf.
on head "mkdir -p /usr/lib64/slurm"
on head 'systemctl start slurmctld slurmd'
eventually "the node" on head 'sinfo -h -o %T | grep -x idle'
check "slurmctld runs as slurm" on head "test \$(ps -o user= -p $(slurmctld_pid)) = slurm"

before=$(slurm_files)
deliver head dist/*."${format:?}"
install_packages
check "installing edits no Slurm file" test "$(slurm_files)" = "$before"
check "installing starts nothing" on head '! systemctl is-active spulse && ! systemctl is-enabled spulse'
check "systemd-analyze has nothing to say" on head 'out=$(systemd-analyze verify spulse.service 2>&1); echo "$out"; test -z "$out"'
check "systemd rates the unit's exposure under 2.0" on head 'systemd-analyze security --threshold=20 spulse.service'
check "the manual, completions and data files are there" on head '
    man spulse-doctor | grep "Check an installation"
    . /usr/share/bash-completion/completions/spulse; complete -p spulse
    cd /usr/share/spulse; ls proto/spulse/v1/live.proto grafana/*.json prometheus/*.yml plugstack.conf.d/spulse.conf'

follow install.md "Start Spulse" head
follow install.md "Measure what jobs use" head
follow install.md "See a job" head
expect_completed 1
check "the daemon runs as spulse" on head 'test "$(ps -o user= -p "$(systemctl show --value -p MainPID spulse)")" = spulse'
check "the dashboard is served" on head 'curl -fsS http://127.0.0.1:10341/ | grep -i "<html"'
eventually "the job's usage" on head 'spulse report --measure cpu_efficiency --format csv | tail -n 1 | grep "[0-9]"'
eventually "a clean bill of health" is_healthy head
check "the daemon is ready when systemd says so" on head 'systemctl restart spulse; spulse status'
check "a wrong setting fails the reload, and the daemon goes on" on head '
    cp -p /etc/spulse/spulse.toml /tmp/spulse.toml; echo "wrong = 1" >>/etc/spulse/spulse.toml
    if systemctl reload spulse; then exit 1; fi
    cp -p /tmp/spulse.toml /etc/spulse/spulse.toml; spulse status'
check "the daemon reloads" on head 'systemctl reload spulse'
eventually "the reload" on head 'journalctl -u spulse | grep "the new settings are in force"'

say "  upgrading while a job runs"
for part in spulse plugin; do PACKAGES_DIR=$WORK/next RELEASE=$((${RELEASE:-1} + 1)) "packaging/build/$format.sh" $part >/dev/null; done
on head 'echo "# Our own note." >>/etc/spulse/spulse.toml'
as alice head 'sbatch -Q --wrap "until test -e go; do sleep 0.2; done"'
eventually "the job to start" on head 'squeue -h -o %T | grep -x RUNNING'
controller=$(slurmctld_pid) daemon=$(on head 'systemctl show --value -p MainPID spulse')
deliver head "$WORK"/next/*."$format"
upgrade_packages
check "the configuration is kept" on head 'grep "Our own note" /etc/spulse/spulse.toml'
check "the daemon has restarted" on head "systemctl is-active spulse; ! test -e /proc/$daemon"
check "slurmctld goes on with its old library" on head "grep 'libspulse.so (deleted)' /proc/$controller/maps"
as alice head 'touch go'
expect_completed 2
on head 'systemctl restart slurmctld slurmd'
eventually "a restart to load the new library" on head "grep 'libspulse.so\$' /proc/$(slurmctld_pid)/maps"
run_job
expect_completed 3

remove_packages
check "the program is gone, and the data is not" on head '! test -e /usr/bin/spulse && ! pgrep -x spulse && ls /var/lib/spulse/store/CURRENT'
eventually "the plugin to stop" on head 'grep "the plugin is disabled" /var/log/slurm/slurmctld.log'
on head 'grep -x JobCompType=jobcomp/spulse /etc/slurm/slurm.conf >/dev/null; systemctl restart slurmctld slurmd'
eventually "slurmctld" on head 'scontrol ping'
# Slurm 22.05 would start without the plugin, but later releases stop at the error that it logs.
check "slurmctld still loads the plugin" on head "grep libspulse.so /proc/$(slurmctld_pid)/maps; ! grep 'cannot create jobcomp' /var/log/slurm/slurmctld.log"
run_job
check "nothing of ours runs on the node" on head '! pgrep spulse-node'

say "  installing again"
deliver head dist/*."$format"
install_packages
on head 'systemctl enable -q --now spulse; systemctl restart slurmd'
eventually "the history, with the job that Slurm still remembers" is_reported head 4
eventually "a clean bill of health" is_healthy head

say "  changing to the plugin for another Slurm release"
mkdir "$WORK/other"
cp target/portable/{libspulse.so,plugin.notices} "$WORK/other"
printf '%s\n' 'Major: 99' 'Minor: 05' 'Micro: 1' >"$WORK/other/META"
packaging/slurm-version.sh "$WORK/other" >"$WORK/other/slurm-version"
PORTABLE_DIR=$WORK/other PACKAGES_DIR=$WORK/other SLURM_SOURCE=$WORK/other "packaging/build/$format.sh" plugin >/dev/null
deliver head "$WORK"/other/*."$format"
swap_plugin
check "it replaces the old one, and is switched on" on head 'cd /usr/lib/spulse; ls; test "$(echo *)" = "libspulse.so slurm-99.05.1"'

remove_packages
follow install.md "Remove every trace" head
run_job
check "only the spools are left" on head '
    ! find /etc /usr /run /var/lib -name "*spulse*" ! -path "/var/lib/slurm/*" ! -path "/run/systemd/*" | grep .'
