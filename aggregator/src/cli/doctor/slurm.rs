//! Checks Slurm's side of this host: its files, the plugin, and what the plugin will need.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::{sys::statvfs::statvfs, unistd::User};
use spulse_client::DEFAULT_CERTIFICATE;
use spulse_proto::v1::{ExamineRequest, Finding};

use super::{
    host,
    probe::{Description, JOBCOMP_FILE, Slurm},
    slurm_conf::{Settings, spank_lines},
};
use crate::{
    auth,
    cli::connect::Client,
    model::finding::{self, error, ok, warning},
};

/// The plugin leaves this much of its spool's disk free, or a tenth of a small one.
const SPOOL_FLOOR_MIB: u64 = 1024;

/// A daemon that the plugin will call, with the plugin's credentials, and what to ask it.
type Daemon = (Client, ExamineRequest);

struct Examination<'a> {
    file: &'a Path,
    settings: Settings,
    slurm: Slurm,
    request: ExamineRequest,
    findings: &'a mut Vec<Finding>,
    daemons: Vec<Daemon>,
}

/// Fills in what `request` can tell of this host.
pub fn examine(
    file: &Path,
    request: &mut ExamineRequest,
    findings: &mut Vec<Finding>,
) -> Vec<Daemon> {
    if let Ok(slurmdbd) = Settings::read(&file.with_file_name("slurmdbd.conf")) {
        let words = slurmdbd
            .get("PrivateData")
            .into_iter()
            .flat_map(|words| words.split(','));
        // Slurm takes each word with or without its plural s.
        let plural = |word: String| {
            if word == "usage" || word.ends_with('s') {
                word
            } else {
                word + "s"
            }
        };
        request.slurmdbd_private_data = words.map(str::to_lowercase).map(plural).collect();
    }
    let settings = match Settings::read(file) {
        Ok(settings) => settings,
        Err(cause) => {
            findings.push(error(
                "slurm.conf",
                format!("{cause:#}"),
                "set SLURM_CONF to the file that Slurm reads",
            ));
            return Vec::new();
        }
    };
    let slurm = match Slurm::find(settings.get("PluginDir")) {
        Ok(slurm) => slurm,
        Err(cause) => {
            let fix = "put Slurm's programs on PATH: sudo env PATH=$PATH spulse doctor";
            findings.push(error("plugin", format!("cannot be tried: {cause:#}"), fix));
            return Vec::new();
        }
    };
    let cluster = settings
        .get("ClusterName")
        .unwrap_or_default()
        .to_lowercase();
    let request = ExamineRequest {
        cluster,
        ..request.clone()
    };
    let mut examination = Examination {
        file,
        settings,
        slurm,
        request,
        findings,
        daemons: Vec::new(),
    };
    for (check, outcome) in [
        ("slurm.conf", examination.controller()),
        ("plugstack.conf", examination.node()),
    ] {
        let fix = format!("mend {check}");
        examination.findings.extend(
            outcome
                .err()
                .map(|cause| error(check, format!("{cause:#}"), fix)),
        );
    }
    examination.daemons
}

/// Where `make install` has put the plugin, under this program's prefix, or else where the packages put it.
fn installed() -> String {
    const LIBRARY: &str = "lib/spulse/libspulse.so";
    let beside = env::current_exe()
        .ok()
        .and_then(|program| Some(program.parent()?.parent()?.join(LIBRARY)));
    beside
        .filter(|library| library.exists())
        .map_or(format!("/usr/{LIBRARY}"), |library| {
            library.display().to_string()
        })
}

impl Examination<'_> {
    fn controller(&mut self) -> Result<()> {
        let (file, named) = (
            self.file.display(),
            self.settings.get("JobCompType").unwrap_or("jobcomp/none"),
        );
        let in_use = named == "jobcomp/spulse";
        let missed = "so jobs, nodes and the scheduler are not seen";
        self.findings.push(match named.trim_start_matches("jobcomp/") {
            _ if in_use => ok("slurm.conf", format!("{file} has JobCompType=jobcomp/spulse")),
            "none" => {
                let fix = "add the line JobCompType=jobcomp/spulse, then restart slurmctld";
                warning("slurm.conf", format!("{file} does not load the plugin, {missed}"), fix)
            }
            other => {
                let fix = format!("set JobCompType=jobcomp/spulse, and add next={other} to JobCompParams to keep both");
                warning("slurm.conf", format!("{file} loads {named}, {missed}"), fix)
            }
        });
        if !self.is_controller() {
            return Ok(());
        }
        let name = self.settings.get("SlurmUser").unwrap_or("root");
        let user = User::from_name(name)?.or_else(|| host::user(name.parse().ok()?));
        let user =
            user.with_context(|| format!("SlurmUser is {name}, but this host has no such user"))?;
        if !host::can_be(&user) {
            self.findings.push(warning(
                "rights",
                format!("{name}'s are not checked"),
                "run `sudo spulse doctor`",
            ));
        }
        let options = self
            .settings
            .get("JobCompParams")
            .filter(|_| in_use)
            .unwrap_or_default()
            .to_owned();
        let plugin = self.load(Path::new(JOBCOMP_FILE), &options, &user, "slurm.conf");
        let Some(plugin) = plugin.filter(|_| in_use) else {
            return Ok(());
        };
        if let Some(next) = plugin.get("next")
            && self
                .slurm
                .locate(Path::new(&format!("jobcomp_{next}.so")))
                .is_none()
        {
            let fix = "install it, or correct next= in JobCompParams";
            self.findings.push(error(
                "slurm.conf",
                format!("Slurm has no plugin jobcomp/{next}"),
                fix,
            ));
        }
        let state = Path::new(
            self.settings
                .get("StateSaveLocation")
                .unwrap_or("/var/spool"),
        );
        self.spool(
            &plugin
                .get("spool")
                .map_or(state.join("spulse"), PathBuf::from),
            &user,
        );
        self.uplink(&plugin, &user, Some(user.uid.as_raw()));
        Ok(())
    }

    fn is_controller(&self) -> bool {
        let hosts = ["SlurmctldHost", "ControlMachine", "BackupController"]
            .map(|key| self.settings.all(key));
        let mut names = hosts
            .into_iter()
            .flatten()
            .flat_map(|host| host.split('(').next().unwrap_or(host).split(','));
        let own = auth::own_names();
        names.any(|name| own.iter().any(|own| own == name))
    }

    fn node(&mut self) -> Result<()> {
        let file = self.file.with_file_name("").join(
            self.settings
                .get("PlugStackConfig")
                .unwrap_or("plugstack.conf"),
        );
        let lines = if file.exists() {
            spank_lines(&file, 0)?
        } else {
            Vec::new()
        };
        let Some(line) = lines.first() else {
            let fix = format!(
                "add the line `optional {}` to {}, then restart slurmd",
                installed(),
                file.display()
            );
            self.findings.push(warning(
                "plugstack.conf",
                "does not load the plugin, so usage is not measured",
                fix,
            ));
            return Ok(());
        };
        let place = line.file.display();
        self.findings.push(match lines.get(1) {
            Some(again) => {
                let detail = format!(
                    "{place} loads the plugin, and {} does again",
                    again.file.display()
                );
                error("plugstack.conf", detail, "keep one of the lines")
            }
            None if line.required => {
                let detail =
                    format!("{place} requires the plugin, so jobs fail wherever it is missing");
                warning(
                    "plugstack.conf",
                    detail,
                    "write `optional` in place of `required`",
                )
            }
            None => ok("plugstack.conf", format!("{place} loads the plugin")),
        });
        let root = host::user(0).context("this host has no user root")?;
        if let Some(plugin) = self.load(
            &line.library,
            &line.options.join(","),
            &root,
            "plugstack.conf",
        ) {
            let slurmd = Path::new(
                self.settings
                    .get("SlurmdSpoolDir")
                    .unwrap_or("/var/spool/slurmd"),
            );
            // A login node has no such folder, and needs none.
            let default = slurmd.is_dir().then(|| slurmd.join("spulse"));
            if let Some(spool) = plugin.get("spool").map(PathBuf::from).or(default) {
                self.spool(&spool, &root);
            }
            self.uplink(&plugin, &root, None);
        }
        Ok(())
    }

    fn load(
        &mut self,
        library: &Path,
        options: &str,
        user: &User,
        source: &str,
    ) -> Option<Description> {
        let release = &self.slurm.release;
        let rebuild = format!(
            "build it from the source of this Slurm {release} with `make packages-plugin SLURM_SOURCE=DIR`, and install that"
        );
        let harm = match source {
            "slurm.conf" => "From Slurm 23.02, slurmctld will not start while slurm.conf names it",
            _ => "srun and sbatch will print errors",
        };
        let Some(path) = self.slurm.locate(library) else {
            let wanted = self.slurm.plugin_folders[0].join(library);
            let fix = format!(
                "install the plugin's package here, or link it: ln -s {} {}",
                installed(),
                wanted.display()
            );
            self.findings.push(error(
                "plugin",
                format!("{} is missing. {harm}", wanted.display()),
                fix,
            ));
            return None;
        };
        let shown = path.display();
        if host::denies(user, "-r", &path) {
            let fix = "make it, and each folder above it, readable by everyone";
            self.findings.push(error(
                "plugin",
                format!("{} cannot read {shown}. {harm}", user.name),
                fix,
            ));
            return None;
        }
        let plugin = match self.slurm.load(&path, options, user) {
            Ok(plugin) => plugin,
            Err(cause) => {
                self.findings.push(error(
                    "plugin",
                    format!("{shown} will not load: {cause:#}. {harm}"),
                    rebuild,
                ));
                return None;
            }
        };
        let built_for = plugin.get("built_for").unwrap_or_default();
        let major = |release: &str| release.rsplit_once('.').map(|(major, _)| major.to_owned());
        let mismatch = format!(
            "{shown} will load, but was built for Slurm {built_for}, and this is {release}"
        );
        self.findings.push(if built_for == release {
            ok(
                "plugin",
                format!("{shown} will load in this Slurm {release}"),
            )
        } else if major(built_for) == major(release) {
            warning(
                "plugin",
                format!("{mismatch}. It may have to poll, and then misses short jobs"),
                rebuild,
            )
        } else {
            error(
                "plugin",
                format!("{mismatch}. It will report nothing"),
                rebuild,
            )
        });
        for problem in plugin.all("problem") {
            self.findings.push(error(
                source,
                problem,
                format!("correct the plugin's options in {source}"),
            ));
        }
        self.switch(
            &path
                .canonicalize()
                .unwrap_or(path)
                .with_file_name("disable"),
        );
        Some(plugin)
    }

    fn switch(&mut self, file: &Path) {
        if file.exists() {
            self.findings.push(warning(
                "plugin",
                "it is switched off",
                format!("rm {}", file.display()),
            ));
        }
    }

    /// The plugin makes the folder if it can.
    fn spool(&mut self, folder: &Path, user: &User) {
        let (existing, shown) = (
            folder
                .ancestors()
                .find(|path| path.exists())
                .unwrap_or(folder),
            folder.display(),
        );
        if host::denies(user, "-w", existing) || !existing.is_dir() {
            let fix = format!("install -d -m 700 -o {} {shown}", user.name);
            self.findings.push(error(
                "spool",
                format!("{} cannot write to {shown}", user.name),
                fix,
            ));
        } else if let Ok(disk) = statvfs(existing) {
            let [free, total] =
                [disk.blocks_available(), disk.blocks()].map(|n| (n * disk.fragment_size()) >> 20);
            self.findings.push(finding::disk(
                &format!("the spool {shown}"),
                free,
                SPOOL_FLOOR_MIB.min(total / 10),
            ));
        }
        self.switch(&folder.join("disable"));
    }

    /// Checks that `user` can use what the plugin needs to reach its daemon. Whether that answers is asked later.
    fn uplink(&mut self, plugin: &Description, user: &User, slurm_uid: Option<u32>) {
        let Some(server) = plugin.get("server") else {
            return;
        };
        let [ca, token_file, munge_socket] =
            ["ca", "token_file", "munge_socket"].map(|key| plugin.get(key).map(PathBuf::from));
        let denied = |access, path: &Path| path.exists() && host::denies(user, access, path);
        if let Some(socket) = server.strip_prefix("unix:") {
            if denied("-w", Path::new(socket)) {
                let fix = "let everyone enter each folder above it; the daemon decides by the caller's uid";
                self.findings.push(error(
                    "socket",
                    format!("{} cannot reach {socket}", user.name),
                    fix,
                ));
            }
        } else {
            let certificate = ca.clone().unwrap_or(DEFAULT_CERTIFICATE.into());
            self.findings.extend(host::expiry(&certificate));
            for file in [&certificate]
                .into_iter()
                .chain(&token_file)
                .filter(|file| denied("-r", file))
            {
                let (name, file) = (&user.name, file.display());
                self.findings.push(error(
                    "certificate",
                    format!("{name} cannot read {file}"),
                    format!("chown {name} {file}"),
                ));
            }
        }
        let client = Client {
            server: Some(server.into()),
            ca,
            token_file,
            munge_socket,
            data_dir: None,
            config: None,
        };
        self.daemons.push((
            client,
            ExamineRequest {
                slurm_uid,
                ..self.request.clone()
            },
        ));
    }
}
