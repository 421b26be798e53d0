//! `spulse serve`: opens the store, starts the listeners, and then waits for signals.

mod listeners;
mod reload;

use std::{
    fs,
    io::{self, IsTerminal},
    net::SocketAddr,
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use listeners::{Certificates, HttpSecurity, Listeners};
use reload::Reloader;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{auth::Gate, config::Config, engine::Engine, grpc, limit, store::Mode, web};

#[derive(clap::Args)]
pub struct Args {
    /// The configuration [default: /etc/spulse/spulse.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to keep the store [default: /var/lib/spulse]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The socket for gRPC [default: /run/spulse/spulse.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// The address for HTTP, which takes TLS off loopback; port 0 picks a free one [default: 127.0.0.1:10341]
    #[arg(long, value_name = "ADDR")]
    http: Option<SocketAddr>,
    /// The address for gRPC over TLS, such as 0.0.0.0:10342; see `spulse certificate` [default: none]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Only check the configuration and the certificate, as before a reload with SIGHUP
    #[arg(long)]
    check: bool,
}

pub fn run(mut args: Args) -> Result<()> {
    if args.check {
        return check(&args.load()?);
    }
    let runtime = tokio::runtime::Runtime::new()?;
    // Opening the store can take minutes. A SIGHUP that comes meanwhile must wait, and not kill the daemon.
    let hangup = runtime.block_on(async { signal(SignalKind::hangup()) })?;
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        // The daemon outlives a terminal that closes, and complaining there of a lost line would panic.
        .log_internal_errors(false)
        .init();
    let as_written = args.load()?;
    let mut config = as_written.clone();
    limit::claim_descriptors(&mut config.limits).context("cannot raise the limit on open files")?;

    let engine = Engine::open(config, Mode::Write)?;
    let result = runtime.block_on(serve(&engine, args, as_written, hangup));
    // This ends every stream, and with that the writer.
    drop(runtime);
    engine.close();
    result
}

/// Fails if a running daemon would refuse to reload these settings.
fn check(config: &Config) -> Result<()> {
    let certificates = Certificates::load(config)?;
    if let HttpSecurity::NoCertificate(cause) = &certificates.http
        && config.tls.certificate.exists()
    {
        bail!("{cause}");
    }
    match certificates.http.trouble() {
        Some(trouble) => println!("The settings are valid, but {}.", trouble.detail),
        None => println!("The settings are valid."),
    }
    Ok(())
}

async fn serve(
    engine: &Engine,
    args: Args,
    started_with: Config,
    mut hangup: Signal,
) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let config = engine.query.config();
    let gate = Gate::new(&config);
    let grpc = grpc::Server::new(engine, gate.clone())?;
    let web = web::Server::new(engine.query.clone(), gate.clone());
    let listeners = Listeners::start(&config, grpc, web)?;
    let socket = listeners.socket.clone();
    tokio::spawn(super::heap::trim_for_ever());
    // Never into a log, which others may read.
    if io::stderr().is_terminal() {
        let secret = gate.tokens.for_terminal()?;
        let url = listeners.http_url(&format!("spulse:{secret}@"));
        eprintln!("\nThis link shows everything, until this process ends:\n{url}/login\n");
    }

    let mut reloader = Reloader {
        args,
        started_with,
        query: engine.query.clone(),
        listeners,
    };
    reloader.announce(None);
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            reloader.reload().await;
        }
    });
    sd_notify::notify(&[sd_notify::NotifyState::Ready])
        .context("cannot tell systemd that the daemon is ready")?;

    tokio::select! {
        () = engine.ingest.supervise() => bail!("the writer has failed"),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    let _ = fs::remove_file(socket);
    Ok(())
}
