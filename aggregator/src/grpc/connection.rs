//! One gRPC connection. No request reaches a service before its caller is known and within the limits.

use std::{
    convert::Infallible,
    net::IpAddr,
    sync::{Arc, OnceLock},
};

use axum::{
    Router,
    body::Body,
    http::{HeaderMap, Request, Response, header},
};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
    sync::{Mutex, Semaphore},
};
use tonic::Status;
use tower::ServiceExt;

use crate::{
    auth::{Caller, Gate, Tls, in_scheme},
    limit::{Call, Lane, Place, Seat, Source},
};

/// Past this a client holds its calls back. Readers meet the limit on open calls first, which says why.
const MAX_STREAMS: u32 = 256;
/// Calls that may wait for munged before their connection has a seat.
const MAX_STRANGERS: usize = 16;
const MAX_HEADER_BYTES: u32 = 16 << 10;

#[derive(Clone)]
pub struct Server {
    pub(super) routes: Router,
    pub(super) gate: Arc<Gate>,
}

struct Connection {
    server: Server,
    /// On the local socket, the kernel says who is calling.
    peer: Option<Caller>,
    /// The last MUNGE credential and whose it was. munged accepts each once, but clients may repeat their headers.
    vouched: Mutex<Option<(String, Caller)>>,
    strangers: Semaphore,
    place: Place,
    seat: OnceLock<Seat>,
}

impl Server {
    pub async fn serve_local(self, stream: UnixStream) {
        let Ok(uid) = stream.peer_cred().map(|peer| peer.uid()) else {
            return;
        };
        let caller = self.gate.by_uid(uid);
        let connection = self.connection(Source::Uid(uid), Some(caller.clone()));
        // A caller for whom there is no seat is told so in answer to each request.
        let _ = connection.sit(&caller);
        connection.place.hold(connection.serve(stream)).await;
    }

    /// The connection takes its place at once, so that places are in the order in which connections were accepted.
    pub fn serve_remote(
        self,
        tls: Tls,
        stream: TcpStream,
        address: IpAddr,
    ) -> impl Future<Output = ()> {
        let connection = self.connection(Source::Address(address), None);
        async move {
            let serve = async {
                if let Ok(stream) = tls.accept(stream).await {
                    connection.serve(stream).await;
                }
            };
            connection.place.hold(serve).await;
        }
    }

    fn connection(self, source: Source, peer: Option<Caller>) -> Arc<Connection> {
        let place = self.gate.limits.lobby.enter(source);
        Arc::new(Connection {
            server: self,
            peer,
            vouched: Mutex::default(),
            strangers: Semaphore::new(MAX_STRANGERS),
            place,
            seat: OnceLock::new(),
        })
    }
}

impl Connection {
    async fn serve(self: &Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let answer = |request| {
            let connection = self.clone();
            async move {
                Ok::<_, Infallible>(
                    connection
                        .answer(request)
                        .await
                        .unwrap_or_else(Status::into_http),
                )
            }
        };
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES);
        // Clients come and go, and their own side tells them of any error.
        let _ = builder
            .serve_connection(TokioIo::new(stream), service_fn(answer))
            .await;
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Body>, Status> {
        let caller = self.identify(request.headers()).await?;
        self.sit(&caller)?;
        let call = self.server.gate.call(&caller, Lane::Visitors)?;
        let mut request = request.map(|body| match &caller {
            // A sender that reads no answers would never meet the end of those.
            Caller::Token(token, _) => Call::unlimited()
                .until(token.clone().revoked())
                .guard(Body::new(body)),
            _ => Body::new(body),
        });
        request.extensions_mut().insert(caller);
        let routes = self.server.routes.clone();
        let handler = async {
            let Ok(response) = routes.oneshot(request).await;
            response
        };
        call.answer(self.place.closer(), handler).await
    }

    async fn identify(&self, headers: &HeaderMap) -> Result<Caller, Status> {
        if let Some(peer) = &self.peer {
            return Ok(peer.clone());
        }
        let Some(header) = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok())
        else {
            return Err(Status::unauthenticated(
                "send `authorization: Munge CREDENTIAL` or `Bearer TOKEN`",
            ));
        };
        let Some(credential) = in_scheme("Munge", header) else {
            return Ok(Caller::Token(self.server.gate.token(header)?, None));
        };
        let waiting = self
            .seat
            .get()
            .is_none()
            .then(|| self.strangers.try_acquire())
            .transpose();
        let _waiting = waiting.map_err(|_| {
            Status::resource_exhausted("too many calls before the first was let in")
        })?;
        let mut vouched = self.vouched.lock().await;
        if let Some((_, caller)) = vouched.as_ref().filter(|(last, _)| last == credential) {
            return Ok(caller.clone());
        }
        let caller = self.server.gate.by_munge(credential).await?;
        *vouched = Some((credential.into(), caller.clone()));
        Ok(caller)
    }

    fn sit(&self, caller: &Caller) -> Result<(), Status> {
        if self.seat.get().is_none() {
            let limits = &self.server.gate.limits;
            let seat = if caller.is_sender() {
                limits.sender_seat()
            } else {
                limits.reader_seat(&caller.to_string())
            };
            let _ = self.seat.set(seat?);
            self.place.leave();
        }
        Ok(())
    }
}
