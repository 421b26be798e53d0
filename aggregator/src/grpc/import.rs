use spulse_history::{self as history, Add, Batch, Error};
use spulse_proto::v1::{imports_server::Imports, *};
use tonic::{Request, Response};

use super::{Reply, Service};
use crate::{
    model::now_ms,
    query::{Query, history_status},
};

#[tonic::async_trait]
impl Imports for Service {
    async fn list_imports(
        &self,
        request: Request<ListImportsRequest>,
    ) -> Reply<ListImportsResponse> {
        self.administer(request, |query, _| {
            let imports = query
                .store
                .history()
                .imports()?
                .into_iter()
                .map(|import| Import {
                    number: import.number,
                    time: import.time,
                    added: import.outcome.added,
                    updated: import.outcome.updated,
                    undone: import.undone,
                    label: import.label,
                });
            let live_clusters = query
                .view()
                .keys()
                .map(|name| name.as_str().into())
                .collect();
            let stored_clusters = history::stored_clusters(&query.store.history())?
                .into_iter()
                .collect();
            Ok(ListImportsResponse {
                imports: imports.collect(),
                live_clusters,
                stored_clusters,
            })
        })
        .await
    }

    async fn begin_import(
        &self,
        request: Request<BeginImportRequest>,
    ) -> Reply<BeginImportResponse> {
        self.administer(request, |query, request| {
            Ok(BeginImportResponse {
                number: query
                    .store
                    .history()
                    .begin_import(&request.label, now_ms() / 1000)?,
            })
        })
        .await
    }

    async fn add_batch(&self, request: Request<AddBatchRequest>) -> Reply<AddBatchResponse> {
        self.administer(
            request,
            |query,
             AddBatchRequest {
                 number,
                 dry_run,
                 batch: bytes,
                 cluster_is_chosen,
             }| {
                let mut batch = Batch::decode(&bytes)?;
                drop(bytes);
                let (history, add) = (
                    query.store.history(),
                    Add {
                        import: number,
                        dry_run,
                    },
                );
                let renamed =
                    history.match_clusters(&mut batch, add, cluster_is_chosen, &query.view())?;
                let outcome = history.add(batch, add)?;
                let renamed = renamed
                    .into_iter()
                    .map(|renaming| (renaming.from, renaming.to))
                    .collect();
                Ok(AddBatchResponse {
                    added: outcome.added,
                    updated: outcome.updated,
                    renamed,
                })
            },
        )
        .await
    }

    async fn undo_import(&self, request: Request<UndoImportRequest>) -> Reply<UndoImportResponse> {
        self.administer(request, |query, request| {
            let history::Undone { removed, kept } = query.store.history().undo(request.number)?;
            Ok(UndoImportResponse { removed, kept })
        })
        .await
    }

    async fn save_carry_over(
        &self,
        request: Request<SaveCarryOverRequest>,
    ) -> Reply<SaveCarryOverResponse> {
        self.administer(request, |query, request| {
            let CarryOver {
                cluster,
                time,
                state: bytes,
            } = request.carry_over.unwrap_or_default();
            query.store.history().save_carry_over(
                &history::CarryOver {
                    cluster,
                    time,
                    bytes,
                },
                request.number,
            )?;
            Ok(SaveCarryOverResponse {})
        })
        .await
    }

    async fn get_carry_over(
        &self,
        request: Request<GetCarryOverRequest>,
    ) -> Reply<GetCarryOverResponse> {
        self.administer(request, |query, GetCarryOverRequest { cluster, time }| {
            let carried = history::CarryOver::before(&query.store.history(), &cluster, time)?;
            let carry_over = carried.map(|carried| CarryOver {
                cluster,
                time: carried.time,
                state: carried.bytes,
            });
            Ok(GetCarryOverResponse { carry_over })
        })
        .await
    }
}

impl Service {
    async fn administer<In: Send + 'static, Out: Send + 'static>(
        &self,
        request: Request<In>,
        work: fn(&Query, In) -> Result<Out, Error>,
    ) -> Reply<Out> {
        self.callers.require_admin(&request)?;
        self.query
            .run(move |query| work(query, request.into_inner()).map_err(history_status))
            .await
            .map(Response::new)
    }
}
