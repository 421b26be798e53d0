use spulse_proto::v1::{
    EfficiencyRequest, EfficiencyResponse, JobRequest, JobResponse, usage_server::Usage,
};
use tonic::Request;

use super::{Reply, Service};
use crate::query::Query;

#[tonic::async_trait]
impl Usage for Service {
    async fn get_job(&self, request: Request<JobRequest>) -> Reply<JobResponse> {
        self.answer(request, Query::job).await
    }

    async fn get_efficiency(
        &self,
        request: Request<EfficiencyRequest>,
    ) -> Reply<EfficiencyResponse> {
        self.answer(request, Query::efficiency).await
    }
}
