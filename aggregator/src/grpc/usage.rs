use spulse_proto::v1::{EfficiencyRequest, EfficiencyResponse, usage_server::Usage};
use tonic::Request;

use super::{Reply, Service};
use crate::query::Query;

#[tonic::async_trait]
impl Usage for Service {
    async fn get_efficiency(
        &self,
        request: Request<EfficiencyRequest>,
    ) -> Reply<EfficiencyResponse> {
        self.answer(request, Query::efficiency).await
    }
}
