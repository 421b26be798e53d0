use std::ops::ControlFlow;

use spulse_proto::v1::{history_server::History, *};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{Reply, Service};
use crate::query::Query;

#[tonic::async_trait]
impl History for Service {
    type ExportAttemptsStream = ReceiverStream<Result<ExportAttemptsResponse, Status>>;

    async fn get_report(&self, request: Request<ReportRequest>) -> Reply<ReportResponse> {
        self.answer(request, Query::report).await
    }

    async fn get_summary(&self, request: Request<SummaryRequest>) -> Reply<SummaryResponse> {
        self.answer(request, Query::summary).await
    }

    async fn list_attempts(
        &self,
        request: Request<ListAttemptsRequest>,
    ) -> Reply<ListAttemptsResponse> {
        self.answer(request, Query::attempts).await
    }

    async fn get_catalog(&self, request: Request<CatalogRequest>) -> Reply<CatalogResponse> {
        self.answer(request, Query::catalog).await
    }

    async fn export_attempts(
        &self,
        request: Request<ExportAttemptsRequest>,
    ) -> Reply<Self::ExportAttemptsStream> {
        let (viewer, query) = (self.callers.viewer(&request)?, self.query.clone());
        // A reader that stalls keeps a thread, a block and a snapshot.
        let permit = self.gate.export(self.callers.of(&request)?)?;
        let (responses, stream) = mpsc::channel(1);
        // It waits for its reader, so it takes none of the turns that other queries share.
        tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let send = |part| {
                responses
                    .blocking_send(Ok(part))
                    .map_or(ControlFlow::Break(()), ControlFlow::Continue)
            };
            if let Err(status) = query.export(&viewer, request.into_inner(), send) {
                let _ = responses.blocking_send(Err(status));
            }
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}
