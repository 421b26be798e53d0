use std::ops::ControlFlow;

use spulse_proto::v1::{history_server::History, *};
use tokio::runtime::Handle;
use tonic::Request;

use super::{
    Reply, Service,
    stream::{PartStream, stream},
};
use crate::{limit::run_for_caller, query::Query};

#[tonic::async_trait]
impl History for Service {
    type ExportAttemptsStream = PartStream<ExportAttemptsResponse>;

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
        let runtime = Handle::current();
        // It waits for its reader, so it takes none of the turns that other queries share.
        Ok(stream(|parts| {
            run_for_caller(move || {
                let _permit = permit;
                let mut sent = Ok(());
                query.export(&viewer, request.into_inner(), |part| {
                    if sent.is_ok() {
                        sent = runtime.block_on(parts.send(part));
                    }
                    match sent {
                        Ok(()) => ControlFlow::Continue(()),
                        Err(_) => ControlFlow::Break(()),
                    }
                })?;
                sent
            })
        }))
    }
}
