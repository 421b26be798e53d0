//! HTTP: `/metrics`, `/healthz`, and the query API as JSON. It is read-only.

mod api;
mod guard;
mod params;
mod views;

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    extract::State,
    http::{StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
    routing::get,
};
use guard::Guard;
use hyper::{Request, body::Incoming, server::conn::http1};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::{
    auth::{Gate, Tls},
    limit::{Closer, Source},
    metrics,
    query::{Query, Viewer},
};

/// A request has no body, so this is the whole of it.
const MAX_REQUEST_BYTES: usize = 64 << 10;
/// How long a connection may take to send its next request.
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub struct Server {
    router: Router,
    gate: Arc<Gate>,
}

impl Server {
    pub fn new(query: Arc<Query>, gate: Arc<Gate>) -> Self {
        let guard =
            middleware::from_fn_with_state(Guard::new(query.clone(), gate.clone()), guard::check);
        Server {
            router: router(query).layer(guard),
            gate,
        }
    }

    /// The connection takes its place at once, and not when the future is first polled. Tasks start in any order, and
    /// the newest connection must never be taken for the oldest and closed.
    pub fn serve(
        self,
        tls: Option<Tls>,
        stream: TcpStream,
        address: IpAddr,
    ) -> impl Future<Output = ()> {
        let place = self.gate.limits.http.enter(Source::Address(address));
        async move {
            let serve = async {
                let Some(tls) = tls else {
                    return self.answer(stream, place.closer()).await;
                };
                if let Ok(stream) = tls.accept(stream).await {
                    self.answer(stream, place.closer()).await;
                }
            };
            place.hold(serve).await;
        }
    }

    async fn answer(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        closer: Closer,
    ) {
        let service = self
            .router
            .map_request(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(closer.clone());
                request
            });
        let mut builder = http1::Builder::new();
        builder
            // Otherwise hyper may copy an answer, and the copy would not count as unread.
            .writev(true)
            .timer(TokioTimer::new())
            .header_read_timeout(PATIENCE)
            .max_header_size(MAX_REQUEST_BYTES);
        // Clients come and go, and their own side tells them of any error.
        let _ = builder
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service))
            .await;
    }
}

/// The guard gives each handler its `Extension<Viewer>`.
fn router(query: Arc<Query>) -> Router {
    Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(scrape))
        .nest("/api/v1", api::router())
        .route("/login", get(guard::login))
        .merge(views::router())
        .with_state(query)
}

/// Anyone may ask, with no token.
async fn health(State(query): State<Arc<Query>>) -> (StatusCode, String) {
    match query.store.trouble() {
        Some(trouble) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("cannot store events: {}\n", trouble.words()),
        ),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

async fn scrape(
    State(query): State<Arc<Query>>,
    Extension(viewer): Extension<Viewer>,
) -> Result<Response, Error> {
    let text = query
        .run(move |query| metrics::render(query, &viewer))
        .await?;
    Ok((
        [(
            header::CONTENT_TYPE,
            "text/plain; version=0.0.4; charset=utf-8",
        )],
        text,
    )
        .into_response())
}

/// An answer as JSON. Unlike axum's own, it is safe for curl to print on a terminal.
struct Json<T>(T);

impl<T: serde::Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        let mut body = Vec::new();
        match crate::json::write(&mut body, &self.0) {
            Ok(()) => ([(header::CONTENT_TYPE, "application/json")], body).into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        }
    }
}

/// A refusal, sent as `{"error": "…"}`.
struct Error(Status);

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Error(status)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let code = status_code(&self.0);
        let challenge = [(
            header::WWW_AUTHENTICATE,
            r#"Basic realm="Spulse: give a token as the password""#,
        )];
        (
            code,
            (code == StatusCode::UNAUTHORIZED).then_some(challenge),
            Json(serde_json::json!({ "error": self.0.message() })),
        )
            .into_response()
    }
}

fn status_code(status: &Status) -> StatusCode {
    match status.code() {
        Code::InvalidArgument | Code::OutOfRange | Code::FailedPrecondition => {
            StatusCode::BAD_REQUEST
        }
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
