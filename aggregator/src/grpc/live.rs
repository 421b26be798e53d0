use spulse_proto::v1::{live_server::Live, *};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{Reply, Service};
use crate::{limit::OwnTurns, query::Query};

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
        let (viewer, turns, query) = (
            self.callers.viewer(&request)?,
            turns_of(&request),
            self.query.clone(),
        );
        let mut request = request.into_inner();
        Ok(stream(|pages| async move {
            loop {
                let (viewer, asked) = (viewer.clone(), request.clone());
                let (lines, token) = turns
                    .run(query.run(move |query| query.job_lines(&viewer, asked)))
                    .await?;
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

    async fn stream_events(
        &self,
        request: Request<StreamEventsRequest>,
    ) -> Reply<Self::StreamEventsStream> {
        let (viewer, turns, query) = (
            self.callers.viewer(&request)?,
            turns_of(&request),
            self.query.clone(),
        );
        let mut cursor = query.events(&viewer, request.into_inner())?;
        Ok(stream(|responses| async move {
            loop {
                let response;
                (response, cursor) = turns
                    .run(query.run(move |_| Ok((cursor.read()?, cursor))))
                    .await?;
                match response {
                    Some(response) if response.events.is_empty() => {}
                    Some(response) => drop(responses.send(Ok(response)).await),
                    None if cursor.more().await => {}
                    None => return Ok(()),
                }
            }
        }))
    }
}

fn turns_of<T>(request: &Request<T>) -> OwnTurns {
    request.extensions().get().cloned().unwrap_or_default()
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

#[cfg(test)]
mod tests {
    use std::{
        future::pending,
        task::{Context, Waker},
    };

    use tokio_stream::StreamExt;

    use super::*;
    use crate::{
        auth::{Caller, Gate},
        grpc::Callers,
        ingest::tests::open,
    };

    #[test]
    fn a_stream_waits_while_its_caller_uses_all_of_their_turns() {
        let dir = tempfile::tempdir().unwrap();
        let (engine, caller) = (open(dir.path(), |_| {}), Caller::User(70_001));
        let (query, gate) = (engine.query.clone(), Gate::new(&engine.query.config()));
        let turns = gate.call(&caller).unwrap().turns;
        let mut busy = [(); 2].map(|()| Box::pin(turns.run(pending::<()>())));
        busy.iter_mut()
            .for_each(|query| _ = query.as_mut().poll(&mut Context::from_waker(Waker::noop())));
        let service = Service {
            query,
            ingest: engine.ingest.clone(),
            gate,
            callers: Callers,
        };
        let mut request = Request::new(ListJobsRequest::default());
        request.extensions_mut().insert(caller);
        request.extensions_mut().insert(turns.clone());
        tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap()
            .block_on(async {
                let mut pages = service
                    .stream_job_lines(request)
                    .await
                    .unwrap()
                    .into_inner();
                for _ in 0..20 {
                    assert!(
                        service.query.run(|_| Ok(())).await.is_ok(),
                        "others are answered meanwhile"
                    );
                }
                assert!(pages.as_ref().is_empty());
                drop(busy);
                assert!(pages.next().await.unwrap().is_ok());
            });
    }
}
