//! Where the built product and the installed Slurm are.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

pub fn spulse() -> PathBuf {
    env::var_os("SPULSE_BIN").map_or_else(|| built("spulse"), PathBuf::from)
}

pub fn plugin() -> PathBuf {
    env::var_os("SPULSE_PLUGIN").map_or_else(|| built("libspulse.so"), PathBuf::from)
}

/// A file that Cargo built in the same profile as the running program, whether or not it exists.
pub fn built(name: &str) -> PathBuf {
    let program = env::current_exe().expect("the program has a path");
    let folder = program
        .ancestors()
        .skip(1)
        .find(|folder| !folder.ends_with("deps") && !folder.ends_with("examples"));
    folder.expect("the program is in a folder").join(name)
}

/// The installed Slurm's major release, such as `(22, 5)`.
pub fn slurm_release() -> (u32, u32) {
    let text = output(find("slurmd"), "-V");
    let mut numbers = text.split([' ', '.']).filter_map(|word| word.parse().ok());
    numbers
        .next()
        .zip(numbers.next())
        .unwrap_or_else(|| panic!("slurmd -V printed {text:?}"))
}

/// The folder of the installed Slurm's own plugins.
pub fn slurm_plugin_dir() -> PathBuf {
    let library = libraries(&find("scontrol"))
        .into_iter()
        .find(|l| l.ends_with("libslurmfull.so"));
    library
        .expect("scontrol links libslurmfull.so")
        .parent()
        .unwrap()
        .to_owned()
}

/// `PATH`, and the folders of daemons, which an ordinary user's lacks.
pub(crate) fn search_path() -> String {
    format!(
        "{}:/usr/local/sbin:/usr/sbin:/sbin",
        env::var("PATH").unwrap_or_default()
    )
}

/// Finds a program on `PATH`.
pub fn find(program: &str) -> PathBuf {
    env::split_paths(&search_path())
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{program} is not on PATH; `make setup` installs it"))
}

/// The shared libraries that a program loads.
pub(crate) fn libraries(program: &Path) -> Vec<PathBuf> {
    let text = output("ldd", program);
    text.lines()
        .filter_map(|line| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0.into()))
        .collect()
}

/// Puts a file where every user can reach it, and where a rebuild will not replace it.
pub(crate) fn stage(from: &Path, to: &Path) {
    fs::canonicalize(from)
        .and_then(|from| fs::hard_link(&from, to).or_else(|_| fs::copy(&from, to).map(drop)))
        .unwrap_or_else(|error| panic!("{}: {error}; `make test` builds it", from.display()));
}

fn output(program: impl AsRef<OsStr>, argument: impl AsRef<OsStr>) -> String {
    let output = Command::new(program)
        .arg(argument)
        .output()
        .expect("the program runs");
    String::from_utf8_lossy(&output.stdout).into_owned()
}
