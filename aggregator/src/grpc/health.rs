//! gRPC's standard health service. Like `/healthz`, it says whether events can be stored.

use std::{sync::Arc, time::Duration};

use tonic_health::{
    ServingStatus,
    pb::health_server::{Health, HealthServer},
};

use crate::store::Store;

const PERIOD: Duration = Duration::from_secs(1);

/// Starts a task that keeps the service's answer current.
pub fn service(store: Arc<Store>) -> HealthServer<impl Health> {
    let (reporter, service) = tonic_health::server::health_reporter();
    tokio::spawn(async move {
        let mut reported = ServingStatus::Serving;
        loop {
            let status = match store.trouble() {
                Some(_) => ServingStatus::NotServing,
                None => ServingStatus::Serving,
            };
            // Watchers are sent each status that is set, even the same one.
            if status != reported {
                // The empty name stands for the whole server.
                reporter.set_service_status("", status).await;
                reported = status;
            }
            tokio::time::sleep(PERIOD).await;
        }
    });
    service
}

#[cfg(test)]
mod tests {
    use tonic_health::pb::{
        HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
    };

    use super::*;
    use crate::{config::StoreConfig, store::Mode};

    fn floor(min_free_mib: u64) -> StoreConfig {
        StoreConfig {
            min_free_mib,
            ..StoreConfig::default()
        }
    }

    #[tokio::test]
    async fn is_serving_only_while_events_can_be_stored() {
        let dir = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open(dir.path(), Mode::Write, &floor(0)).unwrap());
        let mut client = HealthClient::new(service(store.clone()));
        let watch = client.watch(HealthCheckRequest::default()).await;
        let mut changes = watch.unwrap().into_inner();
        let mut next = async || {
            let change = tokio::time::timeout(Duration::from_secs(120), changes.message());
            change.await.unwrap().unwrap().unwrap().status()
        };
        assert_eq!(next().await, ServingStatus::Serving);
        store.reconfigure(floor(u64::MAX));
        assert_eq!(next().await, ServingStatus::NotServing);
        store.reconfigure(floor(0));
        assert_eq!(next().await, ServingStatus::Serving);
    }
}
