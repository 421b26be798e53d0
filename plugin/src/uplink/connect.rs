//! Opens a connection to the aggregator.

use std::time::Duration;

use tonic::{
    metadata::MetadataMap,
    transport::{Channel, Endpoint},
};

use super::Failure;
use crate::options::{Options, Server};

/// An idle node sends nothing, and firewalls forget a connection that is quiet for long.
const KEEP_ALIVE: Duration = Duration::from_secs(120);

/// The connection, and the headers that tell the aggregator who is calling. A Unix socket needs none.
pub async fn open(options: &Options) -> Result<(Channel, MetadataMap), Failure> {
    match options.server.as_ref().ok_or("server= is wrong")? {
        Server::Unix(path) => {
            let channel = Endpoint::from_shared(format!("unix://{}", path.display()))?
                .connect()
                .await?;
            Ok((channel, MetadataMap::new()))
        }
        Server::Https(address) => {
            // A hung disk or munged must not keep the uplink from giving up and trying again.
            let (credentials, address) = (options.credentials.clone(), address.clone());
            let prepare = move || {
                Ok::<_, Failure>((
                    credentials.endpoint(&address)?,
                    credentials.authorization()?,
                ))
            };
            let (endpoint, authorization) = tokio::task::spawn_blocking(prepare).await??;
            let mut headers = MetadataMap::new();
            headers.insert("authorization", authorization);
            Ok((
                endpoint.tcp_keepalive(Some(KEEP_ALIVE)).connect().await?,
                headers,
            ))
        }
    }
}

/// The aggregator's address, for messages.
pub fn address(server: &Server) -> String {
    match server {
        Server::Unix(path) => format!("unix:{}", path.display()),
        Server::Https(address) => address.to_string(),
    }
}
