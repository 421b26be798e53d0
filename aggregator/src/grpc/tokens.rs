use spulse_proto::v1::{tokens_server::Tokens, *};
use tonic::{Request, Response, Status};

use super::{Reply, Service};
use crate::auth;

#[tonic::async_trait]
impl Tokens for Service {
    async fn create_token(
        &self,
        request: Request<CreateTokenRequest>,
    ) -> Reply<CreateTokenResponse> {
        self.with_tokens(request, |tokens, request| {
            let token = request.token.unwrap_or_default();
            let said = format!(
                "made the token {}, to {} for {:?}",
                token.name, token.allow, token.clusters
            );
            let secret = tokens.create(token)?;
            tracing::info!("{said}");
            Ok(CreateTokenResponse { secret })
        })
        .await
    }

    async fn list_tokens(&self, request: Request<ListTokensRequest>) -> Reply<ListTokensResponse> {
        self.with_tokens(request, |tokens, _| {
            Ok(ListTokensResponse {
                tokens: tokens.list(),
            })
        })
        .await
    }

    async fn revoke_token(
        &self,
        request: Request<RevokeTokenRequest>,
    ) -> Reply<RevokeTokenResponse> {
        self.with_tokens(request, |tokens, request| {
            tokens.revoke(&request.name)?;
            tracing::info!("revoked the token {}", request.name);
            Ok(RevokeTokenResponse {})
        })
        .await
    }
}

impl Service {
    /// Not as a query, since a revocation must not wait behind the queries that it is meant to stop.
    async fn with_tokens<In: Send + 'static, Out: Send + 'static>(
        &self,
        request: Request<In>,
        work: fn(&auth::Tokens, In) -> Result<Out, Status>,
    ) -> Reply<Out> {
        self.callers.require_admin(&request)?;
        let gate = self.gate.clone();
        let done =
            tokio::task::spawn_blocking(move || work(&gate.tokens, request.into_inner())).await;
        done.map_err(|error| Status::internal(error.to_string()))?
            .map(Response::new)
    }
}
