//! `spulse backup`

use std::{
    fs::{self, DirBuilder, File},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use spulse_proto::v1::{BackupRequest, admin_client::AdminClient};

use super::{connect::Client, words};
use crate::store::Mode;

#[derive(clap::Args)]
pub struct Args {
    /// A new folder for the copy. To restore, use it as the data folder
    #[arg(value_name = "DIR")]
    target: PathBuf,
    #[command(flatten)]
    client: Client,
}

pub async fn run(Args { target, client }: Args) -> Result<()> {
    let (partial, store) = (target.join("partial"), target.join("store"));
    ensure!(
        !store.exists(),
        "{} holds a store already; name a new folder",
        target.display()
    );
    let mut parts = AdminClient::new(client.connect(Mode::Existing).await?)
        .backup(BackupRequest {})
        .await?
        .into_inner();
    let _ = fs::remove_dir_all(&partial);
    fs::create_dir_all(&target)
        .and_then(|()| DirBuilder::new().mode(0o700).create(&partial))
        .with_context(|| format!("cannot create {}", partial.display()))?;

    let mut bytes = 0;
    while let Some(part) = parts.message().await? {
        let name = Path::new(&part.file)
            .file_name()
            .context("the daemon sent a file with no name")?;
        File::options()
            .create(true)
            .append(true)
            .open(partial.join(name))?
            .write_all(&part.data)?;
        bytes += part.data.len() as u64;
    }
    for file in fs::read_dir(&partial)? {
        File::open(file?.path())?.sync_all()?;
    }
    // Only a whole copy gets the name that a daemon opens.
    File::open(&partial)?.sync_all()?;
    fs::rename(&partial, &store)?;
    File::open(&target)?.sync_all()?;
    println!(
        "Copied {} to {}.",
        words::memory(bytes.div_ceil(1 << 20)),
        target.display()
    );
    Ok(())
}
