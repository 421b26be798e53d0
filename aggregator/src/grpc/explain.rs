use spulse_proto::v1::{explain_server::Explain, *};
use tonic::{Request, Response};

use super::{Reply, Service};
use crate::query::Query;

#[tonic::async_trait]
impl Explain for Service {
    async fn explain_job(&self, request: Request<ExplainJobRequest>) -> Reply<ExplainJobResponse> {
        self.answer(request, Query::explain_job).await
    }

    async fn explain_queue(
        &self,
        request: Request<ExplainQueueRequest>,
    ) -> Reply<ExplainQueueResponse> {
        self.answer(request, Query::explain_queue).await
    }

    async fn explain_scheduler(
        &self,
        request: Request<ExplainSchedulerRequest>,
    ) -> Reply<ExplainSchedulerResponse> {
        self.answer(request, Query::explain_scheduler).await
    }

    async fn get_series(&self, request: Request<SeriesRequest>) -> Reply<SeriesResponse> {
        self.answer(request, Query::series).await
    }

    async fn get_elastic(&self, request: Request<ElasticRequest>) -> Reply<ElasticResponse> {
        self.answer(request, Query::elastic).await
    }

    async fn notify(&self, request: Request<NotifyRequest>) -> Reply<NotifyResponse> {
        self.callers.require_admin(&request)?;
        let (cluster, notices) = self.query.notices(request.into_inner())?;
        self.ingest
            .notify(cluster, notices)
            .await
            .map(|()| Response::new(NotifyResponse {}))
    }
}
