//! Prints each user's pending jobs and CPUs: `cargo run --example pending [unix:PATH]`
//!
//! A project of your own needs `spulse-proto` from this repository, and `tokio`.

use spulse_proto::v1::{JobFilter, QueueRequest, live_client::LiveClient};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = std::env::args()
        .nth(1)
        .unwrap_or(format!("unix:{}", spulse_proto::DEFAULT_SOCKET));
    let mut live = LiveClient::connect(server).await?;
    let request = QueueRequest {
        filter: Some(JobFilter {
            states: vec!["PENDING".into()],
            ..JobFilter::default()
        }),
        group_by: vec!["user".into()],
        ..QueueRequest::default()
    };
    for row in live.get_queue(request).await?.into_inner().rows {
        println!("{} {} {}", row.group[0], row.jobs, row.cpus);
    }
    Ok(())
}
