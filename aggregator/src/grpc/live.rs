use spulse_proto::v1::{live_server::Live, *};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{Reply, Service};
use crate::query::{EventCursor, Query};

#[tonic::async_trait]
impl Live for Service {
    type StreamJobLinesStream = ReceiverStream<Result<JobLines, Status>>;
    type StreamEventsStream = ReceiverStream<Result<StreamEventsResponse, Status>>;

    async fn get_status(&self, request: Request<StatusRequest>) -> Reply<StatusResponse> {
        self.answer(request, Query::status).await
    }

    async fn get_queue(&self, request: Request<QueueRequest>) -> Reply<QueueResponse> {
        self.answer(request, Query::queue).await
    }

    async fn get_node_totals(&self, request: Request<NodeTotalsRequest>) -> Reply<NodeTotalsResponse> {
        self.answer(request, Query::node_totals).await
    }

    async fn get_scheduler(&self, request: Request<SchedulerRequest>) -> Reply<SchedulerResponse> {
        self.answer(request, Query::scheduler).await
    }

    async fn get_backfill(&self, request: Request<BackfillRequest>) -> Reply<BackfillResponse> {
        self.answer(request, Query::backfill).await
    }

    async fn get_rpcs(&self, request: Request<RpcsRequest>) -> Reply<RpcsResponse> {
        self.answer(request, Query::rpcs).await
    }

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Reply<ListJobsResponse> {
        self.answer(request, Query::jobs).await
    }

    async fn stream_job_lines(&self, request: Request<ListJobsRequest>) -> Reply<Self::StreamJobLinesStream> {
        let (viewer, query, mut request) = (self.callers.viewer(&request)?, self.query.clone(), request.into_inner());
        Ok(stream(|pages| async move {
            loop {
                let (viewer, asked) = (viewer.clone(), request.clone());
                let (lines, token) = query.run(move |query| query.job_lines(&viewer, asked)).await?;
                if pages.send(Ok(lines)).await.is_err() || token.is_empty() {
                    return Ok(());
                }
                request.page_token = token;
            }
        }))
    }

    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Reply<ListNodesResponse> {
        self.answer(request, Query::nodes).await
    }

    async fn stream_events(&self, request: Request<StreamEventsRequest>) -> Reply<Self::StreamEventsStream> {
        let cursor = self.query.events(&self.callers.viewer(&request)?, request.into_inner())?;
        let service = self.clone();
        Ok(stream(|responses| async move { service.forward(cursor, &responses).await }))
    }
}

/// What `work` sends, and then its error. It is dropped if the caller goes away.
fn stream<T: Send + 'static, F: Future<Output = Result<(), Status>> + Send + 'static>(
    work: impl FnOnce(mpsc::Sender<Result<T, Status>>) -> F,
) -> Response<ReceiverStream<Result<T, Status>>> {
    let (responses, stream) = mpsc::channel(2);
    let work = work(responses.clone());
    tokio::spawn(async move {
        tokio::select! {
            () = responses.closed() => {}
            result = work => if let Err(status) = result {
                let _ = responses.send(Err(status)).await;
            }
        }
    });
    Response::new(ReceiverStream::new(stream))
}

impl Service {
    async fn forward(
        &self,
        mut cursor: EventCursor,
        responses: &mpsc::Sender<Result<StreamEventsResponse, Status>>,
    ) -> Result<(), Status> {
        loop {
            let response;
            (response, cursor) = self.query.run(move |_| Ok((cursor.read()?, cursor))).await?;
            match response {
                Some(response) if response.events.is_empty() => {}
                Some(response) => drop(responses.send(Ok(response)).await),
                None if cursor.more().await => {}
                None => return Ok(()),
            }
        }
    }
}
