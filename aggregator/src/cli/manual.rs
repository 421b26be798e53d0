//! Shell completions and man pages, both made from the command line's own definition.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_mangen::Man;

use super::{Cli, output};

#[derive(clap::Args)]
pub struct CompletionArgs {
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// Where to write them
    folder: PathBuf,
}

pub fn completions(args: CompletionArgs) -> Result<()> {
    // The generator panics when it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "spulse", &mut script);
    let mut out = output::stdout();
    out.write_all(&script)?;
    Ok(out.flush()?)
}

pub fn man_pages(args: ManArgs) -> Result<()> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    write_pages(&command, &args.folder)
        .with_context(|| format!("cannot write to {}", args.folder.display()))
}

fn write_pages(command: &Command, folder: &Path) -> Result<()> {
    // An option that `-h` leaves out would otherwise be listed with no description.
    let complete = command
        .clone()
        .mut_args(|option| option.hide_short_help(false));
    let page = Man::new(complete).source(concat!("Spulse ", env!("CARGO_PKG_VERSION")));
    let mut roff = Vec::new();
    page.render(&mut roff)?;
    // The text after the options has commands to copy, which must not be filled or hyphenated.
    let roff = String::from_utf8(roff)?.replace("\n.SH EXTRA\n", "\n.SH NOTES\n.nf\n");
    fs::write(folder.join(page.get_filename()), roff)?;
    command
        .get_subcommands()
        .filter(|inner| !inner.is_hide_set())
        .try_for_each(|inner| write_pages(inner, folder))
}
