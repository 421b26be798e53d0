use spulse_proto::v1::{live_server::Live, *};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{Reply, Service};
use crate::query::{EventCursor, Query};

#[tonic::async_trait]
impl Live for Service {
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

    async fn list_job_lines(&self, request: Request<ListJobsRequest>) -> Reply<ListJobLinesResponse> {
        self.answer(request, Query::job_lines).await
    }

    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Reply<ListNodesResponse> {
        self.answer(request, Query::nodes).await
    }

    async fn stream_events(&self, request: Request<StreamEventsRequest>) -> Reply<Self::StreamEventsStream> {
        let cursor = self.query.events(&self.callers.viewer(&request)?, request.into_inner())?;
        let (responses, stream) = mpsc::channel(2);
        let service = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = responses.closed() => {}
                result = service.forward(cursor, &responses) => if let Err(status) = result {
                    let _ = responses.send(Err(status)).await;
                }
            }
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }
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
