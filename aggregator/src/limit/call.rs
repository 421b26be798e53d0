//! One call, from its request to the last byte of its answer.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, Response},
};
use http_body::{Frame, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

/// By default it counts against no limit, and runs to its end.
#[derive(Default)]
pub struct Call {
    /// Its place among its caller's open calls.
    _open: Option<OwnedSemaphorePermit>,
    pub turns: OwnTurns,
    cut: Option<Pin<Box<dyn Future<Output = Status> + Send>>>,
}

/// The turns of one caller's queries. A stream goes on after its handler, and takes one for each of its steps.
#[derive(Clone, Default)]
pub struct OwnTurns(Option<Arc<Semaphore>>);

impl OwnTurns {
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let _turn = match &self.0 {
            Some(turns) => turns.acquire().await.ok(),
            None => None,
        };
        work.await
    }
}

/// A body that keeps its call open, and ends when that is cut short.
struct Held {
    body: Body,
    call: Call,
    /// gRPC gives the reason for an answer's end in trailers. Anything else just fails.
    trailers: bool,
}

impl Call {
    pub(super) fn new(open: OwnedSemaphorePermit, turns: Arc<Semaphore>) -> Self {
        Call {
            _open: Some(open),
            turns: OwnTurns(Some(turns)),
            cut: None,
        }
    }

    /// Cuts the call short once `cut` gives a reason.
    pub fn until(self, cut: impl Future<Output = Status> + Send + 'static) -> Self {
        Call {
            cut: Some(Box::pin(cut)),
            ..self
        }
    }

    /// Runs the handler in the caller's turn.
    pub async fn answer(self, handler: impl Future<Output = Response<Body>>) -> Response<Body> {
        let response = self.turns.clone().run(handler).await;
        let trailers = response
            .headers()
            .get("content-type")
            .is_some_and(|kind| kind == "application/grpc");
        response.map(|body| {
            Body::new(Held {
                body,
                call: self,
                trailers,
            })
        })
    }

    /// Lets a request's body go on only as long as the call does.
    pub fn guard(self, body: Body) -> Body {
        Body::new(Held {
            body,
            call: self,
            trailers: false,
        })
    }
}

impl http_body::Body for Held {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Some(Poll::Ready(reason)) =
            self.call.cut.as_mut().map(|cut| cut.as_mut().poll(context))
        else {
            return Pin::new(&mut self.body)
                .poll_frame(context)
                .map_err(|error| Status::from_error(error.into_inner()));
        };
        (self.call, self.body) = (Call::default(), Body::empty());
        let mut trailers = HeaderMap::new();
        let last = if self.trailers {
            reason.add_header(&mut trailers)
        } else {
            Err(reason)
        };
        Poll::Ready(Some(last.map(|()| Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
