//! `spulse serve`

use std::{
    fs,
    io::{self, IsTerminal},
    net::{IpAddr, SocketAddr},
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{AccessFlags, access};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream, UnixListener},
    signal::unix::{SignalKind, signal},
};

use crate::{
    auth::{Gate, Tls},
    config::Config,
    engine::Engine,
    grpc, limit,
    store::Mode,
    web,
};

/// After a restart every node connects again.
const BACKLOG: u32 = 4096;
const KEEP_ALIVE: Duration = Duration::from_secs(120);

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
    /// The address for HTTP; port 0 picks a free one [default: 127.0.0.1:10341]
    #[arg(long, value_name = "ADDR")]
    http: Option<SocketAddr>,
    /// The address for gRPC over TLS, such as 0.0.0.0:10342; see `spulse certificate` [default: none]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
}

pub fn run(args: Args) -> Result<()> {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .init();
    let mut config = Config::load(args.config.as_deref())?;
    config.data_dir = args.data_dir.unwrap_or(config.data_dir);
    config.socket = args.socket.unwrap_or(config.socket);
    config.http = args.http.unwrap_or(config.http);
    config.listen = args.listen.or(config.listen);
    limit::claim_descriptors(&mut config.limits).context("cannot raise the limit on open files")?;

    let engine = Engine::open(config, Mode::Write)?;
    // Dropping the runtime ends every stream, and with that the writer.
    let result = tokio::runtime::Runtime::new()?.block_on(serve(&engine));
    engine.close();
    result
}

async fn serve(engine: &Engine) -> Result<()> {
    let config = &engine.query.config();
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let gate = Gate::new(config);
    let (grpc, web) = (
        grpc::Server::new(engine, gate.clone())?,
        web::Server::new(engine.query.clone(), gate.clone()),
    );
    let https = config
        .tls
        .http
        .then(|| Tls::load(&config.tls, "http/1.1"))
        .transpose()?;
    let remote = config
        .listen
        .map(|address| anyhow::Ok((Tls::load(&config.tls, "h2")?, bind_tcp(address)?)));
    let (remote, http) = (remote.transpose()?, bind_tcp(config.http)?);
    let (socket, path) = bind_socket(config)?;

    let (scheme, address) = (
        if https.is_some() { "https" } else { "http" },
        http.local_addr()?,
    );
    tracing::info!("serving {scheme}://{address} and unix:{}", path.display());
    if https.is_none() && !config.http_is_local() {
        tracing::warn!(
            "HTTP is off loopback, and its tokens cross the network in the clear unless tls.http is set"
        );
    }
    if let Some((tls, listener)) = remote {
        tracing::info!("serving gRPC at https://{}", listener.local_addr()?);
        let grpc = grpc.clone();
        tokio::spawn(accept_tcp(listener, move |stream, from| {
            grpc.clone().serve_remote(tls.clone(), stream, from)
        }));
    }
    tokio::spawn(accept_tcp(http, move |stream, from| {
        web.clone().serve(https.clone(), stream, from)
    }));
    tokio::spawn(async move {
        loop {
            let (stream, _) = accepted(|| socket.accept()).await;
            tokio::spawn(grpc.clone().serve_local(stream));
        }
    });
    tokio::spawn(super::heap::trim_for_ever());
    // Never into a log, which others may read.
    if io::stderr().is_terminal() {
        let secret = gate.tokens.for_terminal()?;
        eprintln!(
            "\nThis link shows everything, until this process ends:\n{scheme}://spulse:{secret}@{address}/login\n"
        );
    }
    sd_notify::notify(&[sd_notify::NotifyState::Ready])
        .context("cannot tell systemd that the daemon is ready")?;

    tokio::select! {
        () = engine.ingest.supervise() => bail!("the writer has failed"),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    let _ = fs::remove_file(path);
    Ok(())
}

async fn accept_tcp<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    serve: impl Fn(TcpStream, IpAddr) -> F,
) {
    loop {
        let (stream, from) = accepted(|| listener.accept()).await;
        let _ = stream.set_nodelay(true);
        // A cloud node vanishes without closing its connection.
        let _ =
            SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE));
        tokio::spawn(serve(stream, from.ip()));
    }
}

/// A failure to accept is one caller's, or passes once descriptors are free again.
async fn accepted<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

fn bind_tcp(address: SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().with_context(|| format!("cannot listen on {address}"))
}

/// Someone who tries Spulse without root cannot make the default socket, and gets one beside the store.
fn bind_socket(config: &Config) -> Result<(UnixListener, PathBuf)> {
    let at = |path: PathBuf| match bind(&path) {
        Ok(listener) => Ok((listener, path)),
        Err(error) => Err(error.context(format!("cannot listen on {}", path.display()))),
    };
    let default = Path::new(spulse_proto::DEFAULT_SOCKET);
    let folder = default.ancestors().skip(1).find(|folder| folder.exists());
    if config.socket != default
        || folder.is_some_and(|folder| access(folder, AccessFlags::W_OK).is_ok())
    {
        return at(config.socket.clone());
    }
    let own = std::path::absolute(config.data_dir.join("spulse.sock"))?;
    tracing::info!(
        "this user cannot make {}, so clients need --server unix:{}",
        default.display(),
        own.display()
    );
    at(own)
}

/// Anyone may connect: the caller's uid decides what they may do.
fn bind(path: &Path) -> Result<UnixListener> {
    path.parent().map(fs::create_dir_all).transpose()?;
    if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket()) {
        ensure!(
            std::os::unix::net::UnixStream::connect(path).is_err(),
            "another daemon is listening there"
        );
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
    Ok(listener)
}
