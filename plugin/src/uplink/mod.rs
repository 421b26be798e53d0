//! Delivers a spool to the aggregator, and connects again for as long as the process lives.

mod codec;
mod connect;

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

pub use connect::address;
use prost::{Message, bytes::Bytes};
use spulse_proto::ingest::{Batch, Health, PROTOCOL_LEVEL, sender::Role};
use tokio::{sync::mpsc, time};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Request, client::Grpc, codegen::http::uri::PathAndQuery};

use crate::{
    options::Options,
    slurm::os,
    spool::{Cursor, Keeper, Spool},
    status::{self, Topic},
};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
/// An aggregator that answers nothing for this long is taken for gone.
const PATIENCE: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const MAX_ACK_BYTES: usize = 1 << 10;

const OLD_AGGREGATOR: &str = "the aggregator is too old to read this plugin's events. \
    They wait in the spool; upgrade spulse there and restart spulse serve";

type Failure = Box<dyn Error + Send + Sync>;

/// The side of the plugin that an uplink works for.
pub trait Client: Send + Sync + 'static {
    /// `None` sends no heartbeat.
    fn health(&self) -> Option<Health>;

    /// Called when a connection is new, and when the aggregator asks.
    fn snapshot_wanted(&self);
}

/// Starts the threads that keep the spool on disk, read it and send it.
pub fn start(options: Options, spool: Arc<Spool>, client: Arc<dyn Client>) {
    let kept = spool.clone();
    os::spawn("spulse-spool", move || {
        Keeper::new(&kept, os::disk_space).run()
    });
    let Some(address) = options.server.as_ref().map(connect::address) else {
        return;
    };

    // Reading has a thread of its own, so that heartbeats go on while the disk hangs.
    let connections = Arc::new(crossbeam_channel::bounded::<mpsc::Sender<Bytes>>(1));
    let (read, offered) = (spool.clone(), connections.1.clone());
    os::spawn("spulse-feed", move || {
        offered
            .iter()
            .for_each(|connection| feed(&read, &connection))
    });

    os::spawn("spulse-uplink", move || {
        // Thousands of nodes must not storm an aggregator that is coming back; one controller can't.
        let longest = Duration::from_secs(if spool.sender().role() == Role::Controller {
            2
        } else {
            30
        });
        let offer = |connection| {
            while connections.1.try_recv().is_ok() {}
            let _ = connections.0.try_send(connection);
        };
        let mut retry = FIRST_RETRY;
        loop {
            let began = Instant::now();
            let cause = describe(&*connection(&options, &spool, &*client, offer));
            let remedy = "Events wait in the spool; check that spulse serve is running there";
            status::raise(
                Topic::Uplink,
                format!("can't deliver to the aggregator at {address}: {cause}. {remedy}"),
            );
            retry = if began.elapsed() > longest {
                FIRST_RETRY
            } else {
                longest.min(retry * 2)
            };
            thread::sleep(retry.mul_f64(0.5 + (status::random() % 512) as f64 / 1024.0));
        }
    });
}

fn feed(spool: &Spool, connection: &mpsc::Sender<Bytes>) {
    let mut cursor = Cursor::new(spool);
    while !connection.is_closed() {
        for record in cursor.next(Duration::from_millis(500)) {
            if connection.blocking_send(record.batch).is_err() {
                return;
            }
        }
    }
}

/// Runs one connection until it fails. The runtime ends with it, so that a frozen peer can't keep a task or socket alive.
fn connection(
    options: &Options,
    spool: &Spool,
    client: &dyn Client,
    offer: impl FnOnce(mpsc::Sender<Bytes>),
) -> Failure {
    let runtime = match tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("spulse-resolve")
        .build()
    {
        Ok(runtime) => runtime,
        Err(error) => return error.into(),
    };
    let Err(failure) = runtime.block_on(async {
        let (channel, credentials) = time::timeout(PATIENCE, connect::open(options)).await??;
        let (batches, outgoing) = mpsc::channel(2);
        // A controller's events wait until the answer to a heartbeat shows that the aggregator can read them.
        let mut offer = Some(offer);
        if let Some(offer) = offer.take_if(|_| spool.sender().role() != Role::Controller) {
            offer(batches.clone());
        }
        let sent = Arc::new(AtomicU64::new(0));
        let counted = sent.clone();
        let mut request = Request::new(ReceiverStream::new(outgoing).map(move |batch| {
            counted.fetch_add(1, Relaxed);
            batch
        }));
        *request.metadata_mut() = credentials;

        let acks = async {
            let mut grpc = Grpc::new(channel).max_decoding_message_size(MAX_ACK_BYTES);
            grpc.ready().await?;
            let call = grpc.streaming(
                request,
                PathAndQuery::from_static("/spulse.ingest.v1.Ingest/Send"),
                codec::Encoded,
            );
            let mut acks = time::timeout(PATIENCE, call)
                .await
                .map_err(|_| "it does not answer")??
                .into_inner();
            let mut answered = 0;
            loop {
                let owed = sent.load(Relaxed) > answered;
                let ack = match time::timeout(PATIENCE, acks.message()).await {
                    Ok(ack) => ack?.ok_or("it closed the stream")?,
                    Err(_) if owed => {
                        return Err::<std::convert::Infallible, Failure>(
                            "it does not answer".into(),
                        );
                    }
                    Err(_) => continue,
                };
                answered += 1;
                if answered > sent.load(Relaxed)
                    || !spool.acknowledge(ack.sender_id, ack.synced_number)
                {
                    return Err("it acknowledged what was never sent".into());
                }
                if answered == 1 {
                    status::clear(Topic::Uplink);
                }
                if offer.is_some() && ack.protocol_level < PROTOCOL_LEVEL {
                    status::raise(Topic::OldAggregator, OLD_AGGREGATOR.into());
                    continue;
                }
                if let Some(offer) = offer.take() {
                    status::clear(Topic::OldAggregator);
                    offer(batches.clone());
                }
                if answered == 1 || ack.want_snapshot {
                    client.snapshot_wanted();
                }
            }
        };
        tokio::select! {
            failure = acks => failure,
            never = heartbeats(spool, client, &batches) => match never {},
        }
    });
    runtime.shutdown_background();
    failure
}

async fn heartbeats(
    spool: &Spool,
    client: &dyn Client,
    batches: &mpsc::Sender<Bytes>,
) -> std::convert::Infallible {
    loop {
        // The place in the queue comes first, so that the health is fresh when it goes.
        if let (Ok(place), Some(health)) = (batches.reserve().await, client.health()) {
            let heartbeat = Batch {
                sender: Some(spool.sender().clone()),
                health: Some(health),
                ..Batch::default()
            };
            place.send(heartbeat.encode_to_vec().into());
        }
        time::sleep(HEARTBEAT_EVERY).await;
    }
}

/// The innermost cause, which is the one that an administrator can act on, made fit for a log line.
fn describe(mut error: &(dyn Error + 'static)) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    let text = match error.downcast_ref::<tonic::Status>() {
        Some(status) if status.message().is_empty() => status.code().to_string(),
        Some(status) => status.message().to_owned(),
        None => error.to_string(),
    };
    text.chars().filter(|c| !c.is_control()).take(300).collect()
}
