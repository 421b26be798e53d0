//! A stand-in for the aggregator, which records the plugin's events and can misbehave.

use std::{
    collections::BTreeMap,
    os::unix::net::UnixListener,
    pin::Pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use spulse_proto::ingest::{
    Ack, Batch, Event, Health, PROTOCOL_LEVEL,
    event::Kind,
    ingest_server::{Ingest, IngestServer},
};
use spulse_tests::{Cluster, wait_for};
use tokio::{io::AsyncWriteExt, runtime::Runtime};
use tokio_stream::{Stream, StreamExt, wrappers::UnixListenerStream};
use tonic::{Request, Response, Status, Streaming, transport::Server};

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Honest,
    /// Answers as Spulse 0.1.0 did.
    Old,
    /// Takes half a second over each batch.
    Slow,
    /// Acknowledges numbers that were never sent.
    Lying,
    /// Answers with bytes that are not HTTP/2.
    Babbling,
}

/// Listens on the cluster's aggregator socket until it is dropped.
pub struct Peer {
    heard: Arc<Mutex<Heard>>,
    _runtime: Runtime,
}

#[derive(Default)]
struct Heard {
    connections: usize,
    events: Vec<Kind>,
    numbers: BTreeMap<u64, u64>,
    health: Option<Health>,
}

struct Service(Arc<Mutex<Heard>>, Manner);

impl Peer {
    pub fn start(c: &Cluster, manner: Manner) -> Self {
        let path = c.server().replace("unix:", "");
        let _ = std::fs::remove_file(&path);
        let listener = UnixListener::bind(path).unwrap();
        listener.set_nonblocking(true).unwrap();
        let heard = Arc::<Mutex<Heard>>::default();
        let service = Service(heard.clone(), manner);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        runtime.spawn(async move {
            let mut connections =
                UnixListenerStream::new(tokio::net::UnixListener::from_std(listener).unwrap());
            while manner == Manner::Babbling
                && let Some(Ok(mut connection)) = connections.next().await
            {
                service.0.lock().unwrap().connections += 1;
                let _ = connection
                    .write_all(&b"\xff\0\x07 nonsense %n%s\n".repeat(1000))
                    .await;
            }
            Server::builder()
                .serve_with_incoming(IngestServer::new(service), connections)
                .await
        });
        Self {
            heard,
            _runtime: runtime,
        }
    }

    pub fn connections(&self) -> usize {
        self.heard.lock().unwrap().connections
    }

    /// Everything so far, without replays.
    pub fn events(&self) -> Vec<Kind> {
        self.heard.lock().unwrap().events.clone()
    }

    /// Waits for an event that `pick` takes, and returns what it makes of the latest.
    #[track_caller]
    pub fn wait<T>(&self, what: &str, pick: impl Fn(Kind) -> Option<T>) -> T {
        wait_for(what, || self.events().into_iter().rev().find_map(&pick))
    }

    #[track_caller]
    pub fn wait_health(&self, what: &str, wanted: impl Fn(&Health) -> bool) -> Health {
        wait_for(what, || {
            self.heard.lock().unwrap().health.clone().filter(&wanted)
        })
    }
}

#[tonic::async_trait]
impl Ingest for Service {
    type SendStream = Pin<Box<dyn Stream<Item = Result<Ack, Status>> + Send>>;

    async fn send(
        &self,
        request: Request<Streaming<Batch>>,
    ) -> Result<Response<Self::SendStream>, Status> {
        let (heard, manner) = (self.0.clone(), self.1);
        heard.lock().unwrap().connections += 1;
        let pause = Duration::from_millis(if manner == Manner::Slow { 500 } else { 0 });
        let acks = request.into_inner().throttle(pause).map(move |batch| {
            let (batch, heard) = (batch?, &mut *heard.lock().unwrap());
            let sender_id = batch.sender.unwrap().id;
            let last = heard.numbers.entry(sender_id).or_default();
            for (event, number) in batch.events.into_iter().zip(batch.first_number..) {
                if number > *last {
                    heard.events.push(
                        <Event as prost::Message>::decode(event)
                            .unwrap()
                            .kind
                            .unwrap(),
                    );
                    *last = number;
                }
            }
            heard.health = batch.health.or(heard.health.take());
            let synced_number = if manner == Manner::Lying {
                u64::MAX
            } else {
                *last
            };
            Ok(Ack {
                sender_id,
                synced_number,
                want_snapshot: false,
                protocol_level: if manner == Manner::Old {
                    0
                } else {
                    PROTOCOL_LEVEL
                },
            })
        });
        Ok(Response::new(Box::pin(acks)))
    }
}
