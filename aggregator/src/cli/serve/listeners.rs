//! The daemon's listeners: the Unix socket, HTTP, and gRPC over TCP.
//!
//! Each is a task that accepts connections. A TCP listener takes its certificate anew for each connection, so a
//! renewed one is used from the next connection on, and no open one is cut.

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{AccessFlags, access};
use socket2::{SockRef, TcpKeepalive};
use spulse_proto::v1::Finding;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream, UnixListener},
    sync::watch,
    task::JoinHandle,
};

use crate::{auth::Tls, config::Config, grpc, model::finding, web};

/// After a restart every node connects again.
const BACKLOG: u32 = 4096;
const KEEP_ALIVE: Duration = Duration::from_secs(120);

/// What the TCP listeners need from the certificate's files.
pub struct Certificates {
    /// `None` if gRPC over TCP is off.
    grpc: Option<Tls>,
    pub http: HttpSecurity,
}

#[derive(Clone)]
pub enum HttpSecurity {
    Plain,
    Tls(Tls),
    /// TLS is called for, but the certificate cannot be used, for this reason. HTTP then stays on loopback, so that
    /// no token crosses the network in the clear, and the daemon still takes events.
    NoCertificate(String),
}

impl Certificates {
    pub fn load(config: &Config) -> Result<Self> {
        let grpc = config
            .listen
            .map(|_| Tls::load(&config.tls, "h2"))
            .transpose()?;
        let http = if config.http_wants_tls() {
            match Tls::load(&config.tls, "http/1.1") {
                Ok(tls) => HttpSecurity::Tls(tls),
                Err(error) => HttpSecurity::NoCertificate(format!("{error:#}")),
            }
        } else {
            HttpSecurity::Plain
        };
        Ok(Certificates { grpc, http })
    }
}

impl HttpSecurity {
    fn tls(&self) -> Option<Tls> {
        match self {
            HttpSecurity::Tls(tls) => Some(tls.clone()),
            HttpSecurity::Plain | HttpSecurity::NoCertificate(_) => None,
        }
    }

    /// Where HTTP listens, when the settings ask for `wanted`.
    fn address(&self, wanted: SocketAddr) -> SocketAddr {
        let is_loopback = wanted.ip().to_canonical().is_loopback();
        if matches!(self, HttpSecurity::NoCertificate(_)) && !is_loopback {
            SocketAddr::new(Ipv4Addr::LOCALHOST.into(), wanted.port())
        } else {
            wanted
        }
    }

    /// What an administrator must be told, if anything.
    pub fn trouble(&self) -> Option<Finding> {
        let HttpSecurity::NoCertificate(cause) = self else {
            return None;
        };
        let detail = format!("HTTP is served on loopback only, and without TLS: {cause}");
        let fix = "run `spulse certificate HOST` and reload the daemon; or, to send tokens in the clear, set \
                   http = false under [tls] in spulse.toml and restart it";
        Some(finding::error("http", detail, fix))
    }
}

pub struct Listeners {
    /// Where the Unix socket is.
    pub socket: PathBuf,
    web: web::Server,
    http: HttpListener,
    /// The address in the settings, with the port that was picked if they have 0.
    wanted_http: SocketAddr,
    grpc_certificate: Option<watch::Sender<Tls>>,
}

struct HttpListener {
    address: SocketAddr,
    security: watch::Sender<HttpSecurity>,
    task: JoinHandle<()>,
}

impl Listeners {
    pub fn start(config: &Config, grpc: grpc::Server, web: web::Server) -> Result<Self> {
        let certificates = Certificates::load(config)?;
        let remote = config.listen.map(bind_tcp).transpose()?;
        let http = bind_tcp(certificates.http.address(config.http))?;
        let (socket, path) = bind_socket(config)?;

        let listeners = Listeners {
            socket: path,
            wanted_http: SocketAddr::new(config.http.ip(), http.local_addr()?.port()),
            http: HttpListener::start(http, certificates.http, web.clone())?,
            web,
            grpc_certificate: certificates.grpc.map(watch::Sender::new),
        };
        tracing::info!(
            "serving {} and unix:{}",
            listeners.http_url(""),
            listeners.socket.display()
        );
        if !config.http_wants_tls() && !config.http_is_local() {
            tracing::warn!(
                "HTTP is off loopback, and its tokens cross the network in the clear, since tls.http is false"
            );
        }
        if let (Some(listener), Some(certificate)) = (remote, &listeners.grpc_certificate) {
            tracing::info!("serving gRPC at https://{}", listener.local_addr()?);
            let certificate = certificate.subscribe();
            let grpc = grpc.clone();
            tokio::spawn(accept_tcp(listener, move |stream, from| {
                let tls = certificate.borrow().clone();
                grpc.clone().serve_remote(tls, stream, from)
            }));
        }
        tokio::spawn(async move {
            loop {
                let (stream, _) = accepted(|| socket.accept()).await;
                tokio::spawn(grpc.clone().serve_local(stream));
            }
        });
        Ok(listeners)
    }

    /// HTTP's address as a URL. `credentials` is empty, or is `USER:PASSWORD@`.
    pub fn http_url(&self, credentials: &str) -> String {
        let has_tls = self.http.security.borrow().tls().is_some();
        let scheme = if has_tls { "https" } else { "http" };
        format!("{scheme}://{credentials}{}", self.http.address)
    }

    pub fn trouble(&self) -> Option<Finding> {
        self.http.security.borrow().trouble()
    }

    /// Takes renewed certificates into use. After an error, the old ones still are.
    pub async fn renew(&mut self, certificates: Certificates) -> Result<()> {
        let before = self.http.security.borrow().clone();
        if let (HttpSecurity::Tls(_), HttpSecurity::NoCertificate(cause)) =
            (&before, &certificates.http)
        {
            bail!("{cause}");
        }
        let address = certificates.http.address(self.wanted_http);
        if address == before.address(self.wanted_http) {
            self.http.security.send_replace(certificates.http);
        } else {
            self.move_http(address, certificates.http, before).await?;
        }
        if let (Some(in_use), Some(renewed)) = (&self.grpc_certificate, certificates.grpc) {
            in_use.send_replace(renewed);
        }
        Ok(())
    }

    /// Moves HTTP from loopback to its own address, now that there is a certificate.
    async fn move_http(
        &mut self,
        address: SocketAddr,
        security: HttpSecurity,
        before: HttpSecurity,
    ) -> Result<()> {
        // Both have the same port, so the old listener must close first.
        self.http.task.abort();
        let _ = (&mut self.http.task).await;
        match bind_tcp(address) {
            Ok(listener) => {
                self.http = HttpListener::start(listener, security, self.web.clone())?;
                tracing::info!("serving {}", self.http_url(""));
                Ok(())
            }
            Err(error) => {
                // A finished task must not be awaited again, should loopback fail too.
                self.http.task = tokio::spawn(async {});
                let loopback = bind_tcp(self.http.address)?;
                self.http = HttpListener::start(loopback, before, self.web.clone())?;
                Err(error)
            }
        }
    }
}

impl HttpListener {
    fn start(listener: TcpListener, security: HttpSecurity, web: web::Server) -> io::Result<Self> {
        let address = listener.local_addr()?;
        let (security, current) = watch::channel(security);
        let task = tokio::spawn(accept_tcp(listener, move |stream, from| {
            let tls = current.borrow().tls();
            web.clone().serve(tls, stream, from)
        }));
        Ok(HttpListener {
            address,
            security,
            task,
        })
    }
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
