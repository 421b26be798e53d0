//! The query API as JSON. A route takes its gRPC request's fields as URL parameters and returns the response.

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::{self, State},
    response::IntoResponse,
    routing::{MethodRouter, get},
};
use serde::{Serialize, de::DeserializeOwned};
use spulse_proto::v1::{StreamEventsRequest, StreamEventsResponse};

use super::{Error, Json, params};
use crate::{
    limit::require_caller,
    query::{self, KeyedRows, Query, Viewer},
};

pub(super) fn router() -> Router<Arc<Query>> {
    Router::new()
        .route("/status", json(Query::status))
        .route("/queue", json(Query::queue))
        .route("/node-totals", json(Query::node_totals))
        .route("/scheduler", json(Query::scheduler))
        .route("/backfill", json(Query::backfill))
        .route("/rpcs", json(Query::rpcs))
        .route("/jobs", json(Query::jobs))
        .route("/job", json(Query::job))
        .route("/efficiency", json(Query::efficiency))
        .route("/nodes", json(Query::nodes))
        .route(
            "/report",
            json(|query, viewer, request| query.report(viewer, request).map(KeyedRows)),
        )
        .route("/summary", json(Query::summary))
        .route("/attempts", json(Query::attempts))
        .route("/catalog", json(Query::catalog))
        .route("/why", json(Query::explain_job))
        .route("/why-queue", json(Query::explain_queue))
        .route("/why-scheduler", json(Query::explain_scheduler))
        .route("/series", json(Query::series))
        .route("/elastic", json(Query::elastic))
        .route("/events", get(events))
}

type Params = extract::Query<Vec<(String, String)>>;

fn json<In, Out>(answer: fn(&Query, &Viewer, In) -> query::Result<Out>) -> MethodRouter<Arc<Query>>
where
    In: prost::Name + DeserializeOwned + Send + 'static,
    Out: Serialize + Send + 'static,
{
    get(
        move |State(query): State<Arc<Query>>,
              Extension(viewer): Extension<Viewer>,
              params: Params| async move {
            let request = params::decode(&params)?;
            // Writing a large answer as JSON takes a while, so it is done in the query's turn too.
            let respond = move |query: &Query| {
                let answer = answer(query, &viewer, request)?;
                require_caller()?;
                Ok(Json(answer).into_response())
            };
            Ok::<_, Error>(query.run(respond).await?)
        },
    )
}

/// The next events and the position to ask from again. There are none once the reader has caught up.
async fn events(
    State(query): State<Arc<Query>>,
    Extension(viewer): Extension<Viewer>,
    params: Params,
) -> Result<Json<StreamEventsResponse>, Error> {
    let request: StreamEventsRequest = params::decode(&params)?;
    if request.follow {
        return Err(tonic::Status::invalid_argument(
            "follow takes gRPC; here, ask again from the position",
        )
        .into());
    }
    let mut last = StreamEventsResponse {
        events: Vec::new(),
        position: request.position.clone(),
    };
    let mut cursor = query.open_events(viewer, request).await?;
    let read = move |_: &Query| {
        while last.events.is_empty()
            && let Some(response) = cursor.read()?
        {
            last = response;
        }
        Ok(last)
    };
    Ok(Json(query.run(read).await?))
}
