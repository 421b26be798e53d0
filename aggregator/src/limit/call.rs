//! One call, from its request to the last byte of its answer.
//!
//! The handler runs under the call's [`Allowance`]. Its answer is then wrapped in a body that keeps the call open, and
//! that charges each frame to the room for unread answers.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, Response},
};
use http_body::{Body as _, Frame, SizeHint};
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;

use super::{Allowance, Charge, Closer, Lane};

pub struct Call {
    /// Its place among its caller's open calls.
    _open: Option<OwnedSemaphorePermit>,
    allowance: Allowance,
    cut: Option<Pin<Box<dyn Future<Output = Status> + Send>>>,
}

type NextFrame = Option<Result<Frame<Bytes>, Status>>;

/// A body that keeps its call open, and ends when that is cut short.
struct CallBody {
    /// What [`CallBody::admit_first_frame`] has taken from `body` already.
    first: Option<NextFrame>,
    body: Body,
    call: Call,
    /// gRPC gives the reason for an answer's end in trailers. Anything else just fails.
    trailers: bool,
}

/// Bytes that count as unread for as long as the server holds any of them.
struct ChargedBytes {
    bytes: Bytes,
    _charge: Charge,
}

impl Call {
    pub(super) fn new(open: OwnedSemaphorePermit, allowance: Allowance) -> Self {
        Call {
            _open: Some(open),
            allowance,
            cut: None,
        }
    }

    /// A call that counts against no caller's limits, as an administrator's does.
    pub fn unlimited() -> Self {
        Call {
            _open: None,
            allowance: Allowance::whole_lane(Lane::Administrators),
            cut: None,
        }
    }

    pub fn allowance(&self) -> Allowance {
        self.allowance.clone()
    }

    /// Cuts the call short once `cut` gives a reason.
    pub fn until(mut self, cut: impl Future<Output = Status> + Send + 'static) -> Self {
        self.cut = Some(Box::pin(cut));
        self
    }

    /// Runs the handler within the caller's limits. Fails if there is no room for its answer.
    pub async fn answer(
        self,
        connection: Closer,
        handler: impl Future<Output = Response<Body>>,
    ) -> Result<Response<Body>, Status> {
        let (head, body) = self.allowance().apply(handler).await.into_parts();
        let content_type = head.headers.get("content-type");
        let mut body = CallBody {
            first: None,
            body,
            call: self,
            trailers: content_type.is_some_and(|kind| kind == "application/grpc"),
        };
        body.admit_first_frame()?;
        if let Some(unread) = &body.call.allowance.unread {
            unread.close_when_stalled(connection);
        }
        Ok(Response::from_parts(head, Body::new(body)))
    }

    /// Lets a request's body go on only as long as the call does.
    pub fn guard(self, body: Body) -> Body {
        Body::new(CallBody {
            first: None,
            body,
            call: self,
            trailers: false,
        })
    }
}

impl CallBody {
    /// Every answer but a stream is one frame, which is ready by now. It is admitted here, while a refusal can still
    /// take its place. A stream admits its parts itself, as it makes them.
    fn admit_first_frame(&mut self) -> Result<(), Status> {
        let Some(unread) = self.call.allowance.unread.clone() else {
            return Ok(());
        };
        let is_stream = unread.has_bytes();
        if is_stream || self.body.is_end_stream() {
            return Ok(());
        }
        if let Poll::Ready(next) = self.poll_body(&mut Context::from_waker(Waker::noop())) {
            self.first = Some(charge_data(next, |bytes| unread.admit(bytes))?);
        }
        Ok(())
    }

    fn poll_body(&mut self, context: &mut Context) -> Poll<NextFrame> {
        let next = Pin::new(&mut self.body).poll_frame(context);
        next.map_err(|error| Status::from_error(error.into_inner()))
    }

    /// Ends the call, and gives the frame that tells the caller why.
    fn cut_short(&mut self, reason: Status) -> Result<Frame<Bytes>, Status> {
        self.first = None;
        self.body = Body::empty();
        self.call = Call::unlimited();
        if !self.trailers {
            return Err(reason);
        }
        let mut trailers = HeaderMap::new();
        reason.add_header(&mut trailers)?;
        Ok(Frame::trailers(trailers))
    }
}

/// Ties a charge to the frame's data, if it has any.
fn charge_data(
    mut next: NextFrame,
    charge: impl FnOnce(usize) -> Result<Charge, Status>,
) -> Result<NextFrame, Status> {
    if let Some(Ok(frame)) = &mut next
        && let Some(data) = frame.data_mut()
    {
        *data = Bytes::from_owner(ChargedBytes {
            _charge: charge(data.len())?,
            bytes: std::mem::take(data),
        });
    }
    Ok(next)
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl http_body::Body for CallBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<NextFrame> {
        if let Some(cut) = &mut self.call.cut
            && let Poll::Ready(reason) = cut.as_mut().poll(context)
        {
            return Poll::Ready(Some(self.cut_short(reason)));
        }
        if let Some(first) = self.first.take() {
            return Poll::Ready(first);
        }
        let next = ready!(self.poll_body(context));
        Poll::Ready(match &self.call.allowance.unread {
            Some(unread) => charge_data(next, |bytes| Ok(unread.count(bytes)))?,
            None => next,
        })
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let first_bytes = match &self.first {
            Some(Some(Ok(frame))) => frame.data_ref().map_or(0, Bytes::len),
            _ => 0,
        };
        match self.body.size_hint().exact() {
            Some(rest) => SizeHint::with_exact(first_bytes as u64 + rest),
            None => SizeHint::default(),
        }
    }
}
