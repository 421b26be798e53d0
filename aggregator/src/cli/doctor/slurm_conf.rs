//! Slurm's files as they are on disk. `scontrol show config` tells what slurmctld last read, not what it will read.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::host;

const MAX_INCLUDE_DEPTH: u32 = 16;

/// Where Slurm's own commands would look.
pub fn locate() -> Option<PathBuf> {
    let beside_programs =
        host::find_program("sacct").and_then(|sacct| Some(sacct.parent()?.parent()?.to_owned()));
    let usual = ["/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf"].map(PathBuf::from);
    let mut candidates = usual
        .into_iter()
        .chain(beside_programs.map(|prefix| prefix.join("etc/slurm.conf")));
    env::var_os("SLURM_CONF")
        .map(PathBuf::from)
        .or_else(|| candidates.find(|file| file.exists()))
}

/// The settings of slurm.conf or slurmdbd.conf in order, with keys in lower case.
#[derive(Default)]
pub struct Settings(Vec<(String, String)>);

impl Settings {
    pub fn read(file: &Path) -> Result<Self> {
        let mut settings = Self::default();
        settings.include(file, 0)?;
        Ok(settings)
    }

    /// The last value counts.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).last()
    }

    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> + use<'_> {
        let key = key.to_ascii_lowercase();
        self.0
            .iter()
            .filter(move |(name, _)| *name == key)
            .map(|(_, value)| value.as_str())
    }

    fn include(&mut self, file: &Path, depth: u32) -> Result<()> {
        for line in lines(file, depth)? {
            match line.split_once(char::is_whitespace) {
                Some((word, name)) if word.eq_ignore_ascii_case("include") => {
                    let name = name.trim().replace(
                        "%c",
                        &self.get("ClusterName").unwrap_or_default().to_lowercase(),
                    );
                    self.include(&file.with_file_name("").join(name), depth + 1)?;
                }
                _ => self.add_pairs(&line),
            }
        }
        Ok(())
    }

    fn add_pairs(&mut self, mut line: &str) {
        while let Some((key, rest)) = line.split_once('=') {
            let rest = rest.trim_start();
            let value;
            (value, line) = match rest.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
                None => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
            };
            self.0
                .push((key.trim().to_ascii_lowercase(), value.to_owned()));
        }
    }
}

/// A line of plugstack.conf that loads Spulse.
#[derive(Debug, PartialEq)]
pub struct SpankLine {
    pub file: PathBuf,
    pub required: bool,
    pub library: PathBuf,
    pub options: Vec<String>,
}

pub fn spank_lines(file: &Path, depth: u32) -> Result<Vec<SpankLine>> {
    let mut found = Vec::new();
    for line in lines(file, depth)? {
        let words: Vec<_> = line.split_whitespace().collect();
        let [kind, path, options @ ..] = &words[..] else {
            continue;
        };
        if *kind == "include" {
            for included in
                glob::glob(&file.with_file_name("").join(path).to_string_lossy())?.flatten()
            {
                found.extend(spank_lines(&included, depth + 1)?);
            }
        } else if path
            .rsplit('/')
            .next()
            .is_some_and(|name| name.contains("spulse"))
        {
            let options = options.iter().map(|&word| word.into()).collect();
            found.push(SpankLine {
                file: file.into(),
                required: *kind == "required",
                library: path.into(),
                options,
            });
        }
    }
    Ok(found)
}

/// Without comments, and with continued lines joined.
fn lines(file: &Path, depth: u32) -> Result<Vec<String>> {
    ensure!(
        depth < MAX_INCLUDE_DEPTH,
        "{} includes itself",
        file.display()
    );
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let mut joined = String::new();
    for line in String::from_utf8_lossy(&bytes).lines() {
        let line = line.split('#').next().unwrap_or_default().trim_end();
        joined.extend(
            line.strip_suffix('\\')
                .map_or([line, "\n"], |continued| [continued, ""]),
        );
    }
    Ok(joined.lines().map(|line| line.trim().to_owned()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_settings_as_slurm_does() {
        let dir = tempfile::tempdir().unwrap();
        let main = b"ClusterName=Big SlurmUser = slurm # caf\xe9\r\n#JobCompType=a\nJobCompType=b\n  include %c.conf\n";
        fs::write(dir.path().join("slurm.conf"), main).unwrap();
        fs::write(
            dir.path().join("big.conf"),
            "jobcomptype=c\nJobCompParams=a=1,\\\nb=2\nPluginDir=\"/a b\"\n",
        )
        .unwrap();
        let settings = Settings::read(&dir.path().join("slurm.conf")).unwrap();
        let values = ["SlurmUser", "JobCompType", "JobCompParams", "PluginDir"]
            .map(|key| settings.get(key).unwrap());
        assert_eq!(values, ["slurm", "c", "a=1,b=2", "/a b"]);
    }

    #[test]
    fn finds_our_line_through_includes_and_refuses_a_loop() {
        let dir = tempfile::tempdir().unwrap();
        let (main, ours) = (
            dir.path().join("plugstack.conf"),
            dir.path().join("d/a.conf"),
        );
        fs::create_dir(dir.path().join("d")).unwrap();
        fs::write(
            &main,
            "required /spulse/x11.so\n# optional libspulse.so\ninclude d/*.conf\n",
        )
        .unwrap();
        fs::write(&ours, "optional\t/l/libspulse.so a=1 b=2\n").unwrap();
        let options = vec!["a=1".into(), "b=2".into()];
        let expected = SpankLine {
            file: ours.clone(),
            required: false,
            library: "/l/libspulse.so".into(),
            options,
        };
        assert_eq!(spank_lines(&main, 0).unwrap(), [expected]);
        fs::write(&ours, "include a.conf").unwrap();
        assert!(
            spank_lines(&main, 0)
                .unwrap_err()
                .to_string()
                .ends_with("includes itself")
        );
    }
}
