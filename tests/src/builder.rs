//! Describes a cluster, and writes its configuration.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::{Cluster, Daemon, Sandbox, artifacts};

/// Settings that make Slurm private and quick to react. [`Builder::conf`] replaces any of them.
const DEFAULTS: &str = "\
ClusterName=test
SlurmUser=root
AuthInfo=socket=$SANDBOX/munge.sock
StateSaveLocation=$SANDBOX/state
SlurmdSpoolDir=$SANDBOX/slurmd/%n
SlurmdPidFile=$SANDBOX/%n.pid
SlurmdLogFile=$SANDBOX/%n.log
SlurmctldPidFile=$SANDBOX/slurmctld.pid
PlugStackConfig=$SANDBOX/plugstack.conf
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
GresTypes=gpu,shard
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
ReturnToService=2
KillWait=2
MessageTimeout=30
SlurmctldTimeout=10";

/// In every text given to a builder, `$SANDBOX` stands for the cluster's folder.
#[derive(Clone, Default)]
pub struct Builder {
    nodes: Vec<(String, String)>,
    /// Lines by file name.
    files: BTreeMap<String, String>,
    scripts: Vec<(String, String)>,
    wrappers: Vec<(String, String)>,
    stopped: Vec<String>,
    plugin_file: Option<PathBuf>,
    plugin_options: Vec<String>,
    server: Option<String>,
    no_jobcomp: bool,
    spank: bool,
    accounting: bool,
    backup: bool,
}

impl Builder {
    /// A node with its own slurmd, a daemon of the same name. `settings` are slurm.conf's; the
    /// default is 4 CPUs and 4,000 MiB. Each GPU in `Gres=` gets a fake device, unless
    /// `gres.conf` already has a line for the node.
    pub fn node(mut self, name: &str, settings: &str) -> Self {
        self.nodes.push((name.into(), settings.into()));
        self
    }

    /// The nodes `PREFIX1` to `PREFIXcount`. A cluster given no node at all gets `n1`.
    pub fn nodes(self, prefix: &str, count: u32, settings: &str) -> Self {
        (1..=count).fold(self, |builder, n| {
            builder.node(&format!("{prefix}{n}"), settings)
        })
    }

    /// Nodes with no slurmd, which cost nothing. They are down unless `settings` has a `State=`.
    pub fn phantom_nodes(self, prefix: &str, count: u32, settings: &str) -> Self {
        let state = if settings.contains("State=") {
            ""
        } else {
            "State=DOWN"
        };
        self.conf(&format!(
            "SlurmdTimeout=0\nNodeName={prefix}[1-{count}] NodeAddr=127.0.0.1 {state} {settings}"
        ))
    }

    /// A cluster given no partition gets `main`, the default, with every node.
    pub fn partition(self, name: &str, settings: &str) -> Self {
        self.conf(&format!("PartitionName={name} {settings}"))
    }

    /// Adds lines to slurm.conf.
    pub fn conf(self, lines: &str) -> Self {
        self.file("slurm.conf", lines)
    }

    /// Adds lines to a file: plugstack.conf, cgroup.conf, gres.conf, spulse.toml or any other.
    pub fn file(mut self, name: &str, lines: &str) -> Self {
        let text = self.files.entry(name.into()).or_default();
        text.extend(lines.lines().flat_map(|line| [line.trim_start(), "\n"]));
        self
    }

    /// Writes a shell script that has the sandbox's environment, for ResumeProgram and the like.
    pub fn script(mut self, name: &str, body: &str) -> Self {
        self.scripts.push((name.into(), body.into()));
        self
    }

    /// Adds "slurmdbd" and "mariadb".
    pub fn accounting(self) -> Self {
        Self {
            accounting: true,
            ..self
        }
    }

    /// Adds a second controller, "backup".
    pub fn backup(self) -> Self {
        Self {
            backup: true,
            ..self
        }
    }

    /// Leaves our plugin out of slurm.conf.
    pub fn no_jobcomp(self) -> Self {
        Self {
            no_jobcomp: true,
            ..self
        }
    }

    /// Slurm alone: no plugin of ours, and the aggregator is not started.
    pub fn no_spulse(self) -> Self {
        self.no_jobcomp().stopped("spulse")
    }

    /// Puts our plugin in plugstack.conf, with its spool in `node-spool`.
    pub fn spank(self) -> Self {
        Self {
            spank: true,
            ..self
        }
    }

    /// Adds a `key=value` to JobCompParams. The controller's spool is `spool` unless one names it.
    pub fn plugin_option(mut self, option: &str) -> Self {
        self.plugin_options.push(option.into());
        self
    }

    /// Loads another build of the plugin.
    pub fn plugin_file(self, path: impl Into<PathBuf>) -> Self {
        Self {
            plugin_file: Some(path.into()),
            ..self
        }
    }

    /// Sends events elsewhere, and leaves this cluster's own aggregator stopped.
    pub fn server(self, address: &str) -> Self {
        Self {
            server: Some(address.into()),
            ..self
        }
        .stopped("spulse")
    }

    /// Runs a daemon under another program: `valgrind`, say, or `env KEY=value`.
    pub fn wrap(mut self, daemon: &str, wrapper: &str) -> Self {
        self.wrappers.push((daemon.into(), wrapper.into()));
        self
    }

    /// Leaves a daemon for the caller to start.
    pub fn stopped(mut self, daemon: &str) -> Self {
        self.stopped.push(daemon.into());
        self
    }

    /// Starts the daemons and waits until the nodes are up.
    #[track_caller]
    pub fn start(self) -> Cluster {
        let cluster = self.build();
        cluster.boot();
        cluster
    }

    /// Writes the configuration but starts nothing; [`Cluster::boot`] does that.
    pub fn build(mut self) -> Cluster {
        let sandbox = Sandbox::new();
        if self.nodes.is_empty() && !self.has("slurm.conf", "NodeName=") {
            self = self.node("n1", "");
        }
        if !self.has("slurm.conf", "PartitionName=") {
            self = self.partition("main", "Nodes=ALL Default=YES");
        }
        if artifacts::slurm_release() >= (24, 5) && !self.files.contains_key("cgroup.conf") {
            self = self.file("cgroup.conf", "CgroupPlugin=disabled");
        }
        define_munge(&sandbox);
        let mut conf = format!("{DEFAULTS}\n");
        conf += &self.define_controllers(&sandbox);
        conf += &self.define_accounting(&sandbox);
        conf += &self.install_plugin(&sandbox);
        conf += &self.define_nodes(&sandbox);
        conf += &self.files["slurm.conf"];
        self.files
            .insert("slurm.conf".into(), without_replaced_lines(&conf));
        for (name, text) in &self.files {
            sandbox.write(name, text.replace("$SANDBOX", sandbox.dir()));
            if name == "slurmdbd.conf" {
                sandbox.chmod(name, 0o600);
            }
        }
        for (name, body) in &self.scripts {
            sandbox.script(name, body);
        }
        for (name, wrapper) in self.wrappers {
            sandbox.redefine(&name, |daemon| daemon.wrapper += &format!(" {wrapper}"));
        }
        let nodes = self.nodes.into_iter().map(|(name, _)| name).collect();
        Cluster {
            sandbox,
            nodes,
            stopped: self.stopped,
        }
    }

    fn has(&self, file: &str, start: &str) -> bool {
        self.files
            .get(file)
            .is_some_and(|text| text.lines().any(|line| line.starts_with(start)))
    }

    fn append(&mut self, file: &str, line: &str) {
        *self.files.entry(file.into()).or_default() += &format!("{line}\n");
    }

    fn define_controllers(&self, sandbox: &Sandbox) -> String {
        let mut conf = format!("SlurmctldPort={}\n", sandbox.port());
        let controllers = [("slurmctld", "127.0.0.1"), ("backup", "127.0.0.2")];
        for (name, address) in &controllers[..1 + usize::from(self.backup)] {
            conf += &format!("SlurmctldHost={name}({address})\n");
            let mut line = format!("slurmctld -L $SANDBOX/{name}.log");
            if *name == "backup" {
                // With the primary's pid file it would kill the primary. The last value counts.
                let dir = sandbox.dir();
                let own = format!("Include {dir}/slurm.conf\nSlurmctldPidFile={dir}/backup.pid\n");
                sandbox.write("backup.conf", own);
                line += " -f $SANDBOX/backup.conf";
                conf += "DebugFlags=NO_CONF_HASH\n";
            }
            let up = format!("scontrol ping | grep -q 'at {name} is UP'");
            let mut daemon = Daemon::new(line).forking().ready_after(up);
            daemon.wrapper = format!("env SANDBOX_HOST={name} SANDBOX_ADDRESS={address}");
            sandbox.define(name, daemon);
        }
        conf
    }

    fn define_accounting(&mut self, sandbox: &Sandbox) -> String {
        if !self.accounting {
            return String::new();
        }
        let (database, port) = (sandbox.port(), sandbox.port());
        let storage = "--no-defaults --datadir=$SANDBOX/mariadb --tmpdir=$SANDBOX/work \
                       --innodb-log-file-size=8M --innodb-flush-method=nosync --debug-no-sync \
                       --innodb-file-per-table=0 --innodb-flush-log-at-trx-commit=0";
        sandbox.run(&format!(
            "mariadb-install-db {storage} --skip-test-db --skip-name-resolve --force"
        ));
        // slurmdbd would make the database itself, but MariaDB 11.8's client breaks on the connection that it retries.
        std::fs::create_dir(sandbox.path("mariadb/slurm_acct_db")).unwrap();
        let mariadb = format!(
            "mariadbd {storage} --user=root --skip-grant-tables --socket=$SANDBOX/mariadb/socket \
             --bind-address=127.0.0.1 --port={database}"
        );
        sandbox.define(
            "mariadb",
            Daemon::new(mariadb).ready_after("test -S $SANDBOX/mariadb/socket"),
        );
        sandbox.define(
            "slurmdbd",
            Daemon::new("slurmdbd")
                .forking()
                .ready_after("sacctmgr list cluster"),
        );
        let conf = format!(
            "DbdHost=localhost\nDbdAddr=127.0.0.1\nDbdPort={port}\nSlurmUser=root\nAuthInfo=socket=$SANDBOX/munge.sock\n\
             PidFile=$SANDBOX/slurmdbd.pid\nLogFile=$SANDBOX/slurmdbd.log\n\
             StorageType=accounting_storage/mysql\nStorageHost=127.0.0.1\nStoragePort={database}\n\
             StorageUser=root"
        );
        self.append("slurmdbd.conf", &conf);
        format!(
            "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=127.0.0.1\n\
             AccountingStoragePort={port}\nAccountingStoragePass=$SANDBOX/munge.sock\n\
             AccountingStorageTRES=gres/gpu\nPriorityType=priority/multifactor\n"
        )
    }

    fn install_plugin(&mut self, sandbox: &Sandbox) -> String {
        if self.no_jobcomp && !self.spank {
            return String::new();
        }
        let library = self.plugin_file.clone().unwrap_or_else(artifacts::plugin);
        std::fs::create_dir(sandbox.path("plugins")).unwrap();
        artifacts::stage(&library, &sandbox.path("plugins/jobcomp_spulse.so"));
        let server = self.server.clone().unwrap_or_else(|| sandbox.server());
        if self.spank {
            let options = format!("server={server} spool=$SANDBOX/node-spool");
            self.append(
                "plugstack.conf",
                &format!("optional $SANDBOX/plugins/jobcomp_spulse.so {options}"),
            );
        }
        if self.no_jobcomp {
            return String::new();
        }
        let defaults = [format!("server={server}"), "spool=$SANDBOX/spool".into()];
        let options =
            without_replaced_lines(&[&defaults[..], &self.plugin_options].concat().join("\n"));
        format!(
            "PluginDir=$SANDBOX/plugins:{}\nJobCompType=jobcomp/spulse\nJobCompParams={}\n",
            artifacts::slurm_plugin_dir().display(),
            options.trim_end().replace('\n', ",")
        )
    }

    fn define_nodes(&mut self, sandbox: &Sandbox) -> String {
        // Nodes with no slurmd get a port too, so that nothing is sent to the machine's own slurmd.
        let mut conf = format!(
            "SlurmdPort={}\nNodeName=DEFAULT RealMemory=4000\n",
            sandbox.port()
        );
        for (name, settings) in self.nodes.clone() {
            let sized = settings.contains("CPUs=") || settings.contains("Sockets=");
            let cpus = if sized { "" } else { "CPUs=4" };
            let port = sandbox.port();
            conf += &format!("NodeName={name} NodeAddr=127.0.0.1 Port={port} {cpus} {settings}\n");
            let gres = settings
                .split(' ')
                .find_map(|setting| setting.strip_prefix("Gres="));
            if let Some(gres) =
                gres.filter(|_| !self.has("gres.conf", &format!("NodeName={name} ")))
            {
                self.describe_gres(&name, gres);
            }
            let mut daemon = Daemon::new(format!("slurmd -N {name}")).forking();
            daemon.wrapper = format!("env SANDBOX_HOST={name}");
            sandbox.define(&name, daemon);
            std::fs::create_dir_all(sandbox.path(&format!("slurmd/{name}"))).unwrap();
        }
        if self.files.contains_key("gres.conf") {
            // Major number 240 is set aside for local use, so no driver stands behind these.
            sandbox.run(
                "mkdir ../dev; for n in $(seq 0 15); do mknod -m 0 ../dev/gpu$n c 240 $n; done",
            );
        }
        conf
    }

    /// Turns `gpu:a100:2,shard:8` into lines of gres.conf, with the devices `dev/gpu0` to `dev/gpu15`.
    fn describe_gres(&mut self, node: &str, gres: &str) {
        let mut devices = 0;
        for entry in gres.split(',') {
            let (kind, count) = entry.rsplit_once(':').expect("a GRES ends in its count");
            let mut line = format!("NodeName={node} Name={}", kind.replace(':', " Type="));
            if kind.starts_with("gpu") {
                let first = devices;
                devices += count.parse::<u32>().expect("a GRES ends in its count");
                line += &format!(" File=$SANDBOX/dev/gpu[{first}-{}]", devices - 1);
            } else {
                line += &format!(" Count={count}");
            }
            self.append("gres.conf", &line);
        }
    }
}

fn define_munge(sandbox: &Sandbox) {
    sandbox.run("umask 077; head -c 128 /dev/urandom >$SANDBOX/munge.key");
    let line = "munged --foreground --force --socket $SANDBOX/munge.sock \
                --key-file $SANDBOX/munge.key --pid-file $SANDBOX/munged.lock \
                --seed-file $SANDBOX/munge.seed --group-update-time -1 --origin 127.0.0.1";
    sandbox.define(
        "munged",
        Daemon::new(line).ready_after("munge -n -S $SANDBOX/munge.sock"),
    );
}

/// Keeps only the last line for each key that may appear once.
fn without_replaced_lines(conf: &str) -> String {
    const REPEATED: [&str; 5] = [
        "NodeName",
        "PartitionName",
        "SlurmctldHost",
        "NodeSet",
        "DownNodes",
    ];
    let mut seen = std::collections::HashSet::new();
    let stands = |line: &&str| {
        line.split_once('=')
            .is_none_or(|(key, _)| REPEATED.contains(&key) || seen.insert(key.to_owned()))
    };
    let lines: Vec<_> = conf.lines().rev().filter(stands).collect();
    lines
        .into_iter()
        .rev()
        .flat_map(|line| [line, "\n"])
        .collect()
}
