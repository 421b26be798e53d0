use spulse_proto::v1::{live_server::Live, *};
use tonic::Request;

use super::{
    Reply, Service,
    stream::{PartStream, stream},
};
use crate::query::Query;

#[tonic::async_trait]
impl Live for Service {
    type StreamJobLinesStream = PartStream<JobLines>;
    type StreamEventsStream = PartStream<StreamEventsResponse>;

    async fn get_status(&self, request: Request<StatusRequest>) -> Reply<StatusResponse> {
        self.answer(request, Query::status).await
    }

    async fn get_queue(&self, request: Request<QueueRequest>) -> Reply<QueueResponse> {
        self.answer(request, Query::queue).await
    }

    async fn get_node_totals(
        &self,
        request: Request<NodeTotalsRequest>,
    ) -> Reply<NodeTotalsResponse> {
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

    async fn stream_job_lines(
        &self,
        request: Request<ListJobsRequest>,
    ) -> Reply<Self::StreamJobLinesStream> {
        let viewer = self.callers.viewer(&request)?;
        let query = self.query.clone();
        let mut request = request.into_inner();
        Ok(stream(|pages| async move {
            loop {
                let (viewer, asked) = (viewer.clone(), request.clone());
                let (lines, token) = query
                    .run(move |query| query.job_lines(&viewer, asked))
                    .await?;
                pages.send(lines).await?;
                if token.is_empty() {
                    return Ok(());
                }
                request.page_token = token;
            }
        }))
    }

    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Reply<ListNodesResponse> {
        self.answer(request, Query::nodes).await
    }

    async fn stream_events(
        &self,
        request: Request<StreamEventsRequest>,
    ) -> Reply<Self::StreamEventsStream> {
        let viewer = self.callers.viewer(&request)?;
        let query = self.query.clone();
        let mut cursor = query.open_events(viewer, request.into_inner()).await?;
        Ok(stream(|responses| async move {
            loop {
                let response;
                (response, cursor) = query.run(move |_| Ok((cursor.read()?, cursor))).await?;
                match response {
                    Some(response) if response.events.is_empty() => {}
                    Some(response) => responses.send(response).await?,
                    None if cursor.more().await => {}
                    None => return Ok(()),
                }
            }
        }))
    }
}
