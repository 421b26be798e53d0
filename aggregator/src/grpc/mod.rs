//! The gRPC services: thin fronts of the writer and the query layer.

mod admin;
mod caller;
mod connection;
mod explain;
mod health;
mod history;
mod import;
mod ingest;
mod live;
mod stream;
mod tokens;
mod usage;

use std::sync::Arc;

use anyhow::Result;
use caller::Callers;
pub use connection::Server;
use spulse_proto::{
    ingest::{MAX_BATCH_BYTES, ingest_server::IngestServer},
    v1::{
        DESCRIPTORS, admin_server::AdminServer, explain_server::ExplainServer,
        history_server::HistoryServer, imports_server::ImportsServer, live_server::LiveServer,
        tokens_server::TokensServer, usage_server::UsageServer,
    },
};
use tonic::{Request, Response, Status, service::Routes};

use crate::{
    auth::Gate,
    engine::Engine,
    ingest::Ingest,
    query::{self, Query, Viewer},
};

/// The largest request of the query API.
const MAX_REQUEST_BYTES: usize = 1 << 20;

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
struct Service {
    query: Arc<Query>,
    ingest: Ingest,
    gate: Arc<Gate>,
    callers: Callers,
}

impl Server {
    pub fn new(engine: &Engine, gate: Arc<Gate>) -> Result<Self> {
        let (query, ingest) = (engine.query.clone(), engine.ingest.clone());
        let service = Service {
            query,
            ingest,
            gate: gate.clone(),
            callers: Callers,
        };
        Ok(Server {
            routes: routes(service)?.prepare().into_axum_router(),
            gate,
        })
    }
}

fn routes(service: Service) -> Result<Routes> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(health::service(service.query.store.clone()))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(
            ExplainServer::new(service.clone()).max_decoding_message_size(MAX_REQUEST_BYTES),
        )
        .add_service(AdminServer::new(service.clone()))
        .add_service(TokensServer::new(service.clone()))
        .add_service(
            HistoryServer::new(service.clone()).max_decoding_message_size(MAX_REQUEST_BYTES),
        )
        .add_service(
            ImportsServer::new(service.clone())
                .max_decoding_message_size(spulse_import::MAX_BATCH_BYTES),
        )
        .add_service(UsageServer::new(service.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(IngestServer::new(service.clone()).max_decoding_message_size(MAX_BATCH_BYTES))
        .add_service(LiveServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES)))
}

impl Service {
    /// Answers a request as its caller may see it.
    async fn answer<In: Send + 'static, Out: Send + 'static>(
        &self,
        request: Request<In>,
        answer: fn(&Query, &Viewer, In) -> query::Result<Out>,
    ) -> Reply<Out> {
        let viewer = self.callers.viewer(&request)?;
        self.query
            .run(move |query| answer(query, &viewer, request.into_inner()))
            .await
            .map(Response::new)
    }
}
