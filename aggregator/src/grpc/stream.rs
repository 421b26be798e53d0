//! Answers that come in parts.
//!
//! A task makes the parts, one ahead of the connection. It runs under the call's allowance, so its queries take the
//! caller's turns and its parts count as unread. When the caller goes away the task is dropped, which stops its query.

use std::pin::Pin;

use tokio::sync::mpsc;
use tokio_stream::{Stream, StreamExt, wrappers::ReceiverStream};
use tonic::{Response, Status};

use crate::limit::{Allowance, Charge, Unread};

pub type PartStream<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

/// Where a stream's task puts its parts.
pub struct PartSender<T> {
    queue: mpsc::Sender<(Result<T, Status>, Option<Charge>)>,
    unread: Option<Unread>,
}

impl<T: prost::Message> PartSender<T> {
    /// Waits for the reader. Fails if the reader has gone, or if other answers leave no room for this part.
    pub async fn send(&self, part: T) -> Result<(), Status> {
        let charge = match &self.unread {
            Some(unread) => Some(unread.admit_part(part.encoded_len()).await?),
            None => None,
        };
        let sent = self.queue.send((Ok(part), charge)).await;
        sent.map_err(|_| Status::cancelled("the caller has gone"))
    }
}

/// The parts that `work` sends, and then its error if it fails.
pub fn stream<T, F>(work: impl FnOnce(PartSender<T>) -> F) -> Response<PartStream<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let allowance = Allowance::current();
    let (queue, parts) = mpsc::channel(1);
    let work = work(PartSender {
        queue: queue.clone(),
        unread: allowance.unread.clone(),
    });
    tokio::spawn(async move {
        tokio::select! {
            () = queue.closed() => {}
            result = allowance.apply(work) => if let Err(status) = result {
                let _ = queue.send((Err(status), None)).await;
            }
        }
    });
    // A part's charge ends here, where the part is encoded. The call then counts the encoding.
    let parts = ReceiverStream::new(parts).map(|(part, _charge)| part);
    Response::new(Box::pin(parts))
}

#[cfg(test)]
mod tests {
    use std::{future::pending, num::NonZeroU32, sync::Arc};

    use spulse_proto::v1::BackupResponse;
    use tokio::sync::oneshot;

    use super::*;
    use crate::{
        config::LimitsConfig,
        limit::{Lane, Limits, Turns},
    };

    async fn open<T: Send + 'static, F: Future<Output = Result<(), Status>> + Send + 'static>(
        limits: &Limits,
        work: impl FnOnce(PartSender<T>) -> F,
    ) -> PartStream<T> {
        let allowance = limits.call("ann", Lane::Visitors).unwrap().allowance();
        allowance.apply(async { stream(work) }).await.into_inner()
    }

    #[tokio::test]
    async fn a_stream_takes_only_its_callers_turns() {
        let config = LimitsConfig::default();
        let (limits, turns) = (Limits::new(&config), Arc::new(Turns::new(&config)));
        let (mut streams, mut unfinished) = (Vec::new(), Vec::new());
        for _ in 0..4 {
            let turns = turns.clone();
            let (finish, finished) = oneshot::channel::<()>();
            let (begin, begun) = oneshot::channel();
            let work = |_: PartSender<()>| async move {
                begin.send(()).unwrap();
                turns.run(|| Ok(_ = finished.blocking_recv())).await
            };
            streams.push(open(&limits, work).await);
            unfinished.push(finish);
            begun.await.unwrap();
        }
        assert_eq!(turns.running(), 2);
    }

    #[tokio::test]
    async fn queued_parts_count_as_unread_until_the_stream_is_dropped() {
        let limits = Limits::new(&LimitsConfig {
            unread_answers_mib: NonZeroU32::new(4).unwrap(),
            ..LimitsConfig::default()
        });
        let (queued, has_queued) = oneshot::channel();
        let (alive, has_ended) = oneshot::channel::<()>();
        let work = |parts: PartSender<BackupResponse>| async move {
            let _alive = alive;
            let part = BackupResponse {
                file: String::new(),
                data: vec![0; 1 << 20],
            };
            parts.send(part).await?;
            queued.send(()).unwrap();
            pending().await
        };
        let unread = open(&limits, work).await;
        has_queued.await.unwrap();
        assert!(limits.call("ann", Lane::Visitors).is_err());

        drop(unread);
        has_ended.await.unwrap_err();
        assert!(limits.call("ann", Lane::Visitors).is_ok());
    }
}
