//! Puts the store, the writer and the query layer together, for the daemon and for commands that need none.

use std::{sync::Arc, thread::JoinHandle};

use anyhow::{Context, Result};
use tokio::sync::watch;

use crate::{
    config::{Config, SharedConfig},
    ingest::Ingest,
    query::Query,
    store::{Mode, Store},
    view,
};

pub struct Engine {
    pub query: Arc<Query>,
    pub ingest: Ingest,
    writer: JoinHandle<()>,
}

impl Engine {
    pub fn open(config: Config, mode: Mode) -> Result<Self> {
        let store = Arc::new(Store::open(&config.data_dir, mode, &config.store)?);
        let recovered = view::recover(&store).with_context(|| {
            let folder = config.data_dir.display();
            format!("cannot read the store in {folder}; check it with `spulse verify`")
        })?;
        // Before the first report, which would count such jobs twice. A full disk must not keep the daemon from starting.
        if mode != Mode::Read
            && let Err(error) = store.history().merge_twin_clusters(&recovered)
        {
            tracing::warn!("cannot look for imported jobs that a plugin has too: {error}");
        }
        let (publisher, view) = watch::channel(recovered);
        let config = SharedConfig::new(config);
        let (ingest, writer) = Ingest::start(store.clone(), publisher, config.clone())?;
        Ok(Engine {
            query: Arc::new(Query::new(config, store, view)),
            ingest,
            writer,
        })
    }

    /// Waits for the writer to finish, which it does once every clone of `ingest` is gone.
    pub fn close(self) {
        drop(self.ingest);
        let _ = self.writer.join();
        // It fails on a store that is only read, or on a full disk. The log then keeps everything.
        let _ = self.query.store.flush();
    }
}
