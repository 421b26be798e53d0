//! `spulse verify` and `spulse salvage`, which work on a store's files and need no daemon.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::words;
use crate::{
    config::{Config, StoreConfig},
    store::{self, Contents, Mode, Store},
};

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// A data folder or a backup [default: data_dir in /etc/spulse/spulse.toml]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// The same as DIR
    #[arg(long, value_name = "DIR", conflicts_with = "folder")]
    data_dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct SalvageArgs {
    /// The data folder or backup that is damaged. It is not changed
    #[arg(value_name = "DIR")]
    damaged: PathBuf,
    /// A new folder for what can be saved
    #[arg(value_name = "NEW")]
    target: PathBuf,
}

pub fn verify(VerifyArgs { folder, data_dir }: VerifyArgs) -> Result<()> {
    let folder = match folder.or(data_dir) {
        Some(folder) => folder,
        None => Config::load(None)?.data_dir,
    };
    let store = Store::open(&folder, Mode::Read, &StoreConfig::default())?;
    let contents = store.verify().with_context(|| {
        format!(
            "the store in {} is damaged (see \"Recovering a damaged store\" in docs/reliability.md)",
            folder.display()
        )
    })?;
    println!("{}", describe(&folder, contents));
    Ok(())
}

pub fn salvage(SalvageArgs { damaged, target }: SalvageArgs) -> Result<()> {
    let contents = store::salvage(&damaged, &target)
        .with_context(|| format!("cannot salvage the store in {}", damaged.display()))?;
    println!("{}", describe(&target, contents));
    println!("It lacks whatever the damage took. Import from sacct to bring back missing jobs.");
    Ok(())
}

fn describe(folder: &Path, contents: Contents) -> String {
    let latest = match contents.latest_event {
        Some(time) => format!(", the latest at {}", words::time(time)),
        None => String::new(),
    };
    format!(
        "The store in {} is sound. It holds {} and {}{latest}.",
        folder.display(),
        words::count(contents.attempts, "attempt"),
        words::count(contents.events, "event"),
    )
}
