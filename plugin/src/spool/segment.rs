//! The spool's files. Each holds checksummed batches of one sender, and is locked while it is being written.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use prost::{
    Message,
    bytes::{Buf, BufMut, Bytes},
};
use spulse_proto::ingest::{Batch, MAX_BATCH_BYTES};

pub const EXTENSION: &str = "spool";
const MAGIC: &[u8; 4] = b"SPL1";
/// Magic, checksum of all that follows it, length, event count, sender and first number.
const HEADER_BYTES: usize = 32;

/// An encoded batch, and what the spool needs to know about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub sender_id: u64,
    pub first: u64,
    pub count: u32,
    pub batch: Bytes,
}

impl Record {
    pub fn new(batch: &Batch) -> Self {
        Self {
            sender_id: batch.sender.as_ref().map_or(0, |sender| sender.id),
            first: batch.first_number,
            count: batch.events.len() as u32,
            batch: batch.encode_to_vec().into(),
        }
    }

    /// The number of its last event.
    pub fn last(&self) -> u64 {
        self.first + u64::from(self.count) - 1
    }

    /// What it takes on disk.
    pub fn size(&self) -> u64 {
        (HEADER_BYTES + self.batch.len()) as u64
    }

    fn frame(&self) -> Vec<u8> {
        let mut frame = Vec::with_capacity(self.size() as usize);
        frame.put_slice(MAGIC);
        frame.put_u32_le(0);
        frame.put_u32_le(self.batch.len() as u32);
        frame.put_u32_le(self.count);
        frame.put_u64_le(self.sender_id);
        frame.put_u64_le(self.first);
        frame.put_slice(&self.batch);
        let checksum = crc32fast::hash(&frame[8..]);
        frame[4..8].copy_from_slice(&checksum.to_le_bytes());
        frame
    }

    /// The record at the start of `bytes`, if it is whole.
    fn parse(bytes: &Bytes) -> Option<Self> {
        let mut header = bytes.get(..HEADER_BYTES)?.strip_prefix(MAGIC)?;
        let (checksum, end) = (
            header.get_u32_le(),
            HEADER_BYTES + header.get_u32_le() as usize,
        );
        let (count, sender_id, first) = (
            header.get_u32_le(),
            header.get_u64_le(),
            header.get_u64_le(),
        );
        (crc32fast::hash(bytes.get(8..end)?) == checksum && count > 0).then(|| Self {
            sender_id,
            first,
            count,
            batch: bytes.slice(HEADER_BYTES..end),
        })
    }
}

/// An open segment. Dropping it hands the file to whichever uplink watches the folder.
pub struct Writer {
    file: File,
    path: PathBuf,
    size: u64,
}

impl Writer {
    /// Names sort by when the sender started, then by number, which is the order to send them in.
    pub fn create(folder: &Path, started_ms: i64, sender_id: u64, first: u64) -> io::Result<Self> {
        create_folder(folder)?;
        let path = folder.join(format!(
            "{started_ms:013}-{sender_id:016x}-{first:020}.{EXTENSION}"
        ));
        // It gets its name once it is locked, or an uplink could take it for abandoned and delete it.
        let unnamed = path.with_extension("new");
        let file = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&unnamed)?;
        // Some network file systems have no locks. Spooling matters more than excluding a second uplink there.
        let _ = file.try_lock();
        fs::rename(&unnamed, &path)?;
        Ok(Self {
            file,
            path,
            size: 0,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn append(&mut self, record: &Record) -> io::Result<()> {
        if let Err(error) = self.file.write_all(&record.frame()) {
            // Readers skip a torn record if this fails too.
            let _ = self.file.set_len(self.size);
            return Err(error);
        }
        self.size += record.size();
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

/// Spools hold every user's jobs, so the folder is private.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Whether no process is writing to it any more.
pub fn is_closed(path: &Path) -> bool {
    File::open(path)
        .is_ok_and(|file| !matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// A segment's whole records, and the number of damaged bytes around them.
pub fn read(path: &Path) -> io::Result<(Vec<Record>, usize)> {
    let file = File::open(path)?;
    let size = file.metadata()?.len().min(2 * MAX_BATCH_BYTES as u64);
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes)?;
    let (mut rest, mut records, mut damaged) = (Bytes::from(bytes), Vec::new(), 0);
    while !rest.is_empty() {
        let record = Record::parse(&rest);
        rest.advance(record.as_ref().map_or(1, |record| record.size() as usize));
        damaged += usize::from(record.is_none());
        records.extend(record);
    }
    Ok((records, damaged))
}
