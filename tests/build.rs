//! Compiles each C file in preload/ into a library for LD_PRELOAD.

use std::{env, fs, path::Path, process::Command};

fn main() -> std::io::Result<()> {
    println!("cargo:rerun-if-changed=preload");
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    for entry in fs::read_dir("preload")? {
        let entry = entry?;
        let status = Command::new("cc")
            .args([
                "-O2",
                "-Wall",
                "-Wextra",
                "-Werror",
                "-D_GNU_SOURCE",
                "-shared",
                "-fPIC",
                "-o",
            ])
            .arg(Path::new(&out).join(entry.file_name()).with_extension("so"))
            .arg(entry.path())
            .status()?;
        assert!(
            status.success(),
            "{} does not compile",
            entry.path().display()
        );
    }
    Ok(())
}
