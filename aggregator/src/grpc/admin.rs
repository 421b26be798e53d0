use std::{fs::File, io::Read};

use anyhow::Result;
use spulse_proto::v1::{
    BackupRequest, BackupResponse, ExamineRequest, ExamineResponse, admin_server::Admin,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{Reply, Service};
use crate::{
    auth::Caller,
    model::{
        finding::{error, warning},
        now_ms,
    },
    query::internal,
    store::Store,
};

const PART_BYTES: u64 = 1 << 20;

#[tonic::async_trait]
impl Admin for Service {
    type BackupStream = ReceiverStream<Result<BackupResponse, Status>>;

    /// The files are streamed because the daemon can write only its own folder, and the caller may be elsewhere.
    async fn backup(&self, request: Request<BackupRequest>) -> Reply<Self::BackupStream> {
        self.callers.require_admin(&request)?;
        let (store, (parts, stream)) = (self.query.store.clone(), mpsc::channel(4));
        tokio::task::spawn_blocking(move || {
            if let Err(error) = send_files(&store, &parts) {
                let _ = parts.blocking_send(Err(internal(error)));
            }
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    async fn examine(&self, request: Request<ExamineRequest>) -> Reply<ExamineResponse> {
        let caller = self.callers.of(&request)?.clone();
        let ExamineRequest {
            cluster,
            slurm_uid,
            slurmdbd_private_data,
        } = request.into_inner();
        let mut findings = match caller {
            Caller::Admin => {
                self.query
                    .run(move |query| query.examine(&slurmdbd_private_data))
                    .await?
            }
            Caller::Token(..) => Vec::new(),
            _ => vec![warning(
                "rights",
                "the daemon tells the rest only to root",
                "run `sudo spulse doctor`",
            )],
        };
        if let Caller::Token(..) = caller {
            let refusal = caller
                .require_sender(Some(&cluster))
                .err()
                .filter(|_| !cluster.is_empty());
            let fix = format!(
                "make one with `spulse token create NAME --cluster {cluster} --allow send`"
            );
            findings.extend(refusal.map(|refusal| error("token", refusal.message(), fix)));
        } else if let Some(uid) = slurm_uid.filter(|&uid| !self.gate.by_uid(uid).is_sender()) {
            let fix = format!(
                "set slurm_user = \"{uid}\" in the daemon's spulse.toml, and restart the daemon"
            );
            findings.push(error(
                "socket",
                format!("the daemon takes no events from SlurmUser, uid {uid}"),
                fix,
            ));
        }
        Ok(Response::new(ExamineResponse {
            time_ms: now_ms(),
            findings,
        }))
    }
}

fn send_files(store: &Store, parts: &mpsc::Sender<Result<BackupResponse, Status>>) -> Result<()> {
    let frozen = store.freeze()?;
    for entry in frozen.files()? {
        let entry = entry?;
        let mut file = File::open(entry.path())?;
        loop {
            let mut data = Vec::new();
            let length = (&mut file).take(PART_BYTES).read_to_end(&mut data)?;
            parts.blocking_send(Ok(BackupResponse {
                file: entry.file_name().to_string_lossy().into(),
                data,
            }))?;
            if (length as u64) < PART_BYTES {
                break;
            }
        }
    }
    Ok(())
}
