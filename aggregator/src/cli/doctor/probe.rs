//! Has the installed Slurm load the plugin, far from slurmctld.
//!
//! `sacct --completion` loads the jobcomp plugin with the same code as slurmctld. Given a slurm.conf of our own, it
//! contacts nobody. The plugin then says what it was built for, and how it reads its options.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};
use nix::unistd::User;

use super::host;

pub const JOBCOMP_FILE: &str = "jobcomp_spulse.so";

pub struct Slurm {
    sacct: PathBuf,
    /// Such as 24.11.5.
    pub release: String,
    pub plugin_folders: Vec<PathBuf>,
}

/// The plugin's answer: lines of `key=value`.
pub struct Description(String);

impl Description {
    pub fn all(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.0
            .lines()
            .filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn get(&self, key: &'static str) -> Option<&str> {
        self.all(key).next()
    }
}

impl Slurm {
    /// `plugin_dir` is slurm.conf's.
    pub fn find(plugin_dir: Option<&str>) -> Result<Self> {
        let sacct = host::find_program("sacct").context("sacct is not on PATH")?;
        let folders = match plugin_dir {
            Some(folders) => folders.split(':').map(PathBuf::from).collect(),
            None => {
                vec![default_plugin_folder(&sacct).context("sacct does not link libslurmfull.so")?]
            }
        };
        let mut slurm = Self {
            sacct,
            release: String::new(),
            plugin_folders: folders,
        };
        let dir = slurm.private_conf()?;
        let output = Command::new(&slurm.sacct)
            .arg("-V")
            .env("SLURM_CONF", dir.path().join("slurm.conf"))
            .output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        let release = text
            .split_whitespace()
            .nth(1)
            .and_then(|word| word.split('-').next());
        slurm.release = release.context("`sacct -V` gives no version")?.into();
        Ok(slurm)
    }

    /// A library by its path, or by its name in the plugin folders.
    pub fn locate(&self, library: &Path) -> Option<PathBuf> {
        self.plugin_folders
            .iter()
            .map(|folder| folder.join(library))
            .find(|path| path.is_file())
    }

    /// `options` are joined by commas. An error is Slurm's reason for refusing the library.
    pub fn load(&self, library: &Path, options: &str, user: &User) -> Result<Description> {
        let dir = self.private_conf()?;
        let link = dir.path().join(JOBCOMP_FILE);
        symlink(library, &link)?;
        let mut sacct = host::command_as(user, &self.sacct);
        sacct
            .args(["--completion", "--noheader"])
            .env("SLURM_CONF", dir.path().join("slurm.conf"));
        let output = sacct
            .env("SPULSE_DOCTOR", options)
            .output()
            .context("cannot run sacct")?;
        let description = Description(String::from_utf8_lossy(&output.stdout).into_owned());
        if description.get("built_for").is_none() {
            let errors = String::from_utf8_lossy(&output.stderr);
            let first = errors.lines().next().unwrap_or("it is not Spulse's plugin");
            bail!(
                "{}",
                first
                    .trim_start_matches("sacct: error: ")
                    .replace(&*link.to_string_lossy(), &library.to_string_lossy())
            );
        }
        Ok(description)
    }

    /// A folder with a slurm.conf that makes it the first plugin folder.
    fn private_conf(&self) -> Result<tempfile::TempDir> {
        let dir = tempfile::tempdir()?;
        let folders = std::env::join_paths(
            [dir.path()]
                .into_iter()
                .chain(self.plugin_folders.iter().map(|f| &**f)),
        )?;
        let file = dir.path().join("slurm.conf");
        let fixed = "ClusterName=doctor\nSlurmctldHost=localhost\nJobCompType=jobcomp/spulse";
        fs::write(
            &file,
            format!("{fixed}\nPluginDir=\"{}\"\n", folders.display()),
        )?;
        fs::set_permissions(&file, Permissions::from_mode(0o644))?;
        fs::set_permissions(&dir, Permissions::from_mode(0o755))?;
        Ok(dir)
    }
}

/// Slurm keeps its internal library beside its plugins.
fn default_plugin_folder(sacct: &Path) -> Option<PathBuf> {
    let libraries = Command::new("ldd").arg(sacct).output().ok()?.stdout;
    let libraries = String::from_utf8_lossy(&libraries);
    libraries
        .split_whitespace()
        .find_map(|word| word.strip_suffix("/libslurmfull.so"))
        .map(PathBuf::from)
}
