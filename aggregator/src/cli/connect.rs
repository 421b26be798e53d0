//! Reaching the services: through a daemon's socket, over TLS, or on a store opened by this process.

use std::{
    path::PathBuf,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use hyper_util::rt::TokioIo;
use spulse_client::{Credentials, https_address};
use spulse_proto::v1::{Scope, explain_client::ExplainClient, live_client::LiveClient};
use tokio::{net::UnixStream, time::timeout};
use tonic::{
    Request, Status,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{self, Endpoint},
};

use super::output::Format;
use crate::{auth::Gate, config::Config, engine::Engine, grpc, store::Mode};

/// Large enough for a whole page, so that no answer waits for flow control.
const WINDOW_BYTES: u32 = 8 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

pub type Channel = InterceptedService<transport::Channel, Authorize>;

/// Says with each call who is calling, unless the socket does.
#[derive(Clone)]
pub struct Authorize(Option<Credentials>);

static OPENED: Mutex<Vec<Engine>> = Mutex::new(Vec::new());

/// Closes the stores that `--data-dir` opened. RocksDB's threads crash a process that exits while one is open.
pub fn close_stores() {
    OPENED
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .drain(..)
        .for_each(Engine::close);
}

/// The options of every client subcommand.
#[derive(clap::Args)]
pub struct Client {
    /// The daemon: unix:PATH or https://HOST:PORT [default: unix:/run/spulse/spulse.sock]
    #[arg(long, env = "SPULSE_SERVER", value_name = "ADDRESS")]
    pub server: Option<String>,
    /// For https: the daemon's certificate, or its authority's [default: /etc/spulse/server.crt]
    #[arg(long, env = "SPULSE_CA", value_name = "FILE", hide_short_help = true)]
    pub ca: Option<PathBuf>,
    /// For https: a file with a token, in place of MUNGE
    #[arg(
        long,
        env = "SPULSE_TOKEN_FILE",
        value_name = "FILE",
        hide_short_help = true
    )]
    pub token_file: Option<PathBuf>,
    /// For https: munged's socket, if it is not in the usual place
    #[arg(
        long,
        env = "SPULSE_MUNGE_SOCKET",
        value_name = "PATH",
        hide_short_help = true
    )]
    pub munge_socket: Option<PathBuf>,
    /// Work on the store in this folder, with no daemon
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// With --data-dir: the configuration to use [default: /etc/spulse/spulse.toml, if there is one]
    #[arg(long, value_name = "FILE", requires = "data_dir")]
    pub config: Option<PathBuf>,
}

/// The options of the subcommands that show the live state.
#[derive(clap::Args)]
pub struct LiveArgs {
    /// Show a past moment: 03:00, 2h (ago) or 2026-03-05T14:30
    #[arg(long, value_name = "TIME", value_parser = super::when::moment)]
    at: Option<i64>,
    #[command(flatten)]
    common: CommonArgs,
}

/// The options of the subcommands that ask about clusters.
#[derive(clap::Args)]
pub struct CommonArgs {
    /// Only these clusters
    #[arg(
        short = 'M',
        long = "cluster",
        value_name = "NAME",
        value_delimiter = ','
    )]
    pub clusters: Vec<String>,
    /// How to print the answer
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    #[command(flatten)]
    pub client: Client,
}

impl Client {
    /// `mode` says whether a store that is opened directly will be written to.
    pub async fn connect(&self, mode: Mode) -> Result<Channel> {
        if let Some(data_dir) = self.data_dir.clone() {
            let engine = Engine::open(
                Config {
                    data_dir,
                    ..Config::load(self.config.as_deref())?
                },
                mode,
            )?;
            let (ours, theirs) = UnixStream::pair()?;
            tokio::spawn(
                grpc::Server::new(&engine, Gate::new(&engine.query.config()))?.serve_local(theirs),
            );
            OPENED
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push(engine);
            return local(ours).await;
        }
        let path = match self.server.as_deref() {
            None => spulse_proto::DEFAULT_SOCKET,
            Some(server) if server.starts_with("unix:") => &server["unix:".len()..],
            Some(server) => return self.remote(server).await,
        };
        let stream = UnixStream::connect(path).await.with_context(|| {
            format!("cannot reach the daemon at {path} (start `spulse serve`, or use --server or --data-dir)")
        })?;
        local(stream).await
    }

    async fn remote(&self, server: &str) -> Result<Channel> {
        let address = https_address(server).with_context(|| {
            format!("{server:?} is no server address; write unix:PATH or https://HOST:PORT")
        })?;
        let (ca, token_file, munge_socket) = (
            self.ca.clone(),
            self.token_file.clone(),
            self.munge_socket.clone(),
        );
        let credentials = Credentials {
            ca,
            token_file,
            munge_socket,
        };
        let endpoint = tuned(
            credentials
                .endpoint(&address)
                .map_err(anyhow::Error::from_boxed)?,
        );
        let connected = timeout(PATIENCE, endpoint.connect()).await;
        let connected = connected.map_err(|_| anyhow!("the daemon at {server} does not answer"))?;
        let channel = connected.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            let remedy = if cause.contains("certificate") {
                "; --ca takes a copy of the daemon's"
            } else {
                ""
            };
            anyhow!("cannot reach the daemon at {server}: {cause}{remedy}")
        })?;
        Ok(InterceptedService::new(
            channel,
            Authorize(Some(credentials)),
        ))
    }
}

impl Interceptor for Authorize {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(credentials) = &self.0 {
            let header = credentials
                .authorization()
                .map_err(|error| Status::unauthenticated(error.to_string()))?;
            request.metadata_mut().insert("authorization", header);
        }
        Ok(request)
    }
}

async fn local(stream: UnixStream) -> Result<Channel> {
    let mut stream = Some(TokioIo::new(stream));
    let once = tower::service_fn(move |_| {
        std::future::ready(stream.take().ok_or("the daemon closed the connection"))
    });
    let channel = tuned(Endpoint::from_static("http://localhost"))
        .connect_with_connector(once)
        .await?;
    Ok(InterceptedService::new(channel, Authorize(None)))
}

fn tuned(endpoint: Endpoint) -> Endpoint {
    endpoint
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        // A daemon that is frozen must not hang its clients.
        .http2_keep_alive_interval(Duration::from_secs(10))
}

impl CommonArgs {
    pub async fn connect(&self) -> Result<LiveClient<Channel>> {
        Ok(LiveClient::new(self.client.connect(Mode::Read).await?)
            .max_decoding_message_size(usize::MAX))
    }

    pub async fn explainer(&self) -> Result<ExplainClient<Channel>> {
        Ok(ExplainClient::new(self.client.connect(Mode::Read).await?)
            .max_decoding_message_size(usize::MAX))
    }
}

impl LiveArgs {
    pub fn scope(&self) -> Option<Scope> {
        Some(Scope {
            clusters: self.clusters.clone(),
            at_time: self.at.unwrap_or(0),
        })
    }
}

impl std::ops::Deref for LiveArgs {
    type Target = CommonArgs;

    fn deref(&self) -> &CommonArgs {
        &self.common
    }
}
