//! Commands inside a sandbox, as root or as another user.

use std::os::unix::process::CommandExt;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

use crate::sandbox::GID;
use crate::{Sandbox, artifacts};

/// Makes any text one word of a shell command.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Runs commands as one user.
#[derive(Clone, Copy)]
pub struct Shell<'a> {
    sandbox: &'a Sandbox,
    uid: u32,
}

impl Shell<'_> {
    /// A program that sees this sandbox's Slurm and aggregator, and never the machine's.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(self.sandbox.environment())
            .stdin(Stdio::null());
        command.current_dir(self.sandbox.path("work"));
        if self.uid != 0 {
            command
                .uid(self.uid)
                .gid(GID)
                .env("LD_LIBRARY_PATH", self.sandbox.path("lib"));
        }
        command
    }

    /// Runs a shell line, which may fail.
    pub fn try_run(&self, line: &str) -> Output {
        // With a whole path the process is spawned, not forked, which a benchmark with a large heap would measure.
        self.command("/bin/sh")
            .args(["-c", line])
            .output()
            .expect("sh runs")
    }

    /// Runs a shell line that must succeed, and returns its output without the final newline.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let output = self.try_run(&format!("set -e; {line}"));
        let [out, errors] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
        assert!(
            output.status.success(),
            "`{line}` failed, {}:\n{out}{errors}",
            output.status
        );
        out.trim_end_matches('\n').to_owned()
    }

    /// Runs a shell line that must fail, and returns what it printed to standard error.
    #[track_caller]
    pub fn fails(&self, line: &str) -> String {
        let output = self.try_run(line);
        assert!(
            !output.status.success(),
            "`{line}` should have failed: {output:?}"
        );
        String::from_utf8_lossy(&output.stderr).into_owned()
    }

    /// Submits a job and returns its id.
    #[track_caller]
    pub fn sbatch(&self, arguments: &str) -> u32 {
        let id = self.run(&format!("sbatch --parsable {arguments}"));
        id.parse()
            .unwrap_or_else(|_| panic!("sbatch printed {id:?}"))
    }

    /// The output of `spulse ARGUMENTS --format json`.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        let text = self.run(&format!("spulse {arguments} --format json"));
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error} in {text}"))
    }
}

/// Root's commands, which [`Shell`] describes.
impl Sandbox {
    pub fn user(&self, name: &str) -> Shell<'_> {
        Shell {
            sandbox: self,
            uid: self.uid(name),
        }
    }

    fn root(&self) -> Shell<'_> {
        Shell {
            sandbox: self,
            uid: 0,
        }
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        self.root().command(program)
    }

    pub fn try_run(&self, line: &str) -> Output {
        self.root().try_run(line)
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.root().run(line)
    }

    #[track_caller]
    pub fn fails(&self, line: &str) -> String {
        self.root().fails(line)
    }

    #[track_caller]
    pub fn sbatch(&self, arguments: &str) -> u32 {
        self.root().sbatch(arguments)
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.root().json(arguments)
    }

    /// The environment as lines for `sh`, since Slurm runs a site's scripts with none.
    pub fn exports(&self) -> String {
        self.environment()
            .map(|(key, value)| format!("export {key}={}\n", quote(&value)))
            .concat()
    }

    fn environment(&self) -> [(&'static str, String); 9] {
        let dir = self.dir();
        [
            ("PATH", format!("{dir}/bin:{}", artifacts::search_path())),
            ("HOME", format!("{dir}/work")),
            ("LANG", "C.UTF-8".into()),
            ("TZ", "UTC".into()),
            ("SANDBOX", dir.into()),
            ("SANDBOX_PASSWD", format!("{dir}/passwd")),
            ("LD_PRELOAD", format!("{dir}/host.so")),
            ("SLURM_CONF", format!("{dir}/slurm.conf")),
            ("SPULSE_SERVER", self.server()),
        ]
    }
}
