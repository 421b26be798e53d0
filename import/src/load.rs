//! One import from end to end: one thread reads, one parses, and the caller's stores the batches.

use std::{
    fs::{self, File},
    io::{self, BufRead, Cursor, Read},
    mem,
    path::{Path, PathBuf},
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread::{self, ScopedJoinHandle},
};

use spulse_history::{Attempt, Batch, CarryOver, Interval};

use crate::{Error, Importer, Options, Sink, Tally, lines::decoded};

const CHUNK_BYTES: usize = 120 << 10;
const BATCH_ROWS: usize = Batch::FULL / 2;
/// A batch of jobs with long names is sent before it is full.
const BATCH_TEXT_BYTES: usize = 24 << 20;
/// No encoded batch is larger.
pub const MAX_BATCH_BYTES: usize = 96 << 20;

/// A file, or `-` for standard input.
pub struct Input {
    pub path: PathBuf,
    /// Unknown for a pipe.
    pub bytes: Option<u64>,
}

impl Input {
    /// The files at these paths. Those in a folder come in order of name, which for daily logs is that of time.
    pub fn list(paths: &[PathBuf]) -> io::Result<Vec<Self>> {
        let mut inputs = Vec::new();
        for path in paths {
            if path == Path::new("-") {
                inputs.push(Self {
                    path: path.clone(),
                    bytes: None,
                });
                continue;
            }
            let visible = |entry: &walkdir::DirEntry| {
                entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
            };
            let before = inputs.len();
            for entry in walkdir::WalkDir::new(path)
                .follow_links(true)
                .sort_by_file_name()
                .into_iter()
                .filter_entry(visible)
            {
                let entry = entry.map_err(|error| match (error.path(), error.io_error()) {
                    (Some(path), Some(cause)) => {
                        io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
                    }
                    _ => error.into(),
                })?;
                if entry.file_type().is_file() {
                    inputs.push(Self {
                        bytes: Some(fs::metadata(entry.path())?.len()),
                        path: entry.into_path(),
                    });
                } else if entry.depth() == 0 && !entry.file_type().is_dir() {
                    inputs.push(Self {
                        path: entry.into_path(),
                        bytes: None,
                    });
                }
            }
            if inputs.len() == before {
                return Err(io::Error::other(format!(
                    "{}: the folder has no files",
                    path.display()
                )));
            }
        }
        Ok(inputs)
    }

    fn open(&self) -> io::Result<Box<dyn Read>> {
        Ok(if self.path == Path::new("-") {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(&self.path)?)
        })
    }
}

/// What became of the inputs.
pub struct Loaded {
    /// One for each input.
    pub files: Vec<Result<Tally, Error>>,
    /// How many records were read, and from what clusters.
    pub records: u64,
    pub clusters: Vec<String>,
    /// Whether the time zone made a difference.
    pub zone_used: bool,
    pub carry_over: Option<CarryOver>,
}

/// Reads the inputs and hands their records to `store`, until it fails. `progress` is told of bytes as they are read.
pub fn load<E>(
    inputs: &[Input],
    options: Options,
    progress: &(dyn Fn(u64) + Sync),
    mut store: impl FnMut(Batch) -> Result<(), E>,
) -> Result<Loaded, E> {
    thread::scope(|scope| {
        let (sender, batches) = sync_channel(0);
        let reader = scope.spawn(move || {
            let mut sink = Batches {
                batch: Batch::default(),
                text_bytes: 0,
                sender,
                closed: false,
                clusters: Vec::new(),
                recent: 0,
            };
            let mut importer = Importer::new(options);
            let mut files = Vec::new();
            for input in inputs {
                if !sink.closed {
                    files.push(read_ahead(input, progress, |text| {
                        importer.read_text(text, &mut sink)
                    }));
                }
            }
            let zone_used = importer.clock.used.get();
            let carry_over = importer.carry_over();
            let rest = importer.finish(&mut sink);
            sink.send();
            let records = files
                .iter()
                .flatten()
                .chain([&rest])
                .map(|tally| tally.attempts + tally.intervals)
                .sum();
            Loaded {
                files,
                records,
                clusters: sink.clusters,
                zone_used,
                carry_over,
            }
        });
        batches.into_iter().try_for_each(&mut store)?;
        Ok(join(reader))
    })
}

/// Reads and unpacks a file on a thread of its own, which is a third of the work.
fn read_ahead<T>(
    input: &Input,
    progress: &(dyn Fn(u64) + Sync),
    parse: impl FnOnce(Chunks) -> T,
) -> T {
    let (sender, receiver) = sync_channel(4);
    let pump = move || {
        let mut text = decoded(Watched(input.open()?, progress))?;
        loop {
            let mut chunk = vec![0; CHUNK_BYTES];
            let length = match text.read(&mut chunk) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                length => length?,
            };
            chunk.truncate(length);
            if length == 0 || sender.send(chunk).is_err() {
                return Ok(());
            }
        }
    };
    thread::scope(|scope| {
        parse(Chunks {
            pump: Some(scope.spawn(pump)),
            receiver,
            chunk: Cursor::default(),
        })
    })
}

struct Chunks<'scope> {
    pump: Option<ScopedJoinHandle<'scope, io::Result<()>>>,
    receiver: Receiver<Vec<u8>>,
    chunk: Cursor<Vec<u8>>,
}

impl Read for Chunks<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.fill_buf()?.is_empty() {
            match (self.receiver.recv(), &mut self.pump) {
                (Ok(chunk), _) => self.chunk = Cursor::new(chunk),
                (Err(_), pump) => pump.take().map_or(Ok(()), join)?,
            }
        }
        self.chunk.read(buffer)
    }
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

struct Watched<'a>(Box<dyn Read>, &'a (dyn Fn(u64) + Sync));

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&bytes| self.1(bytes as u64))
    }
}

struct Batches {
    batch: Batch,
    text_bytes: usize,
    sender: SyncSender<Batch>,
    closed: bool,
    clusters: Vec<String>,
    /// The place in `clusters` of the last record's.
    recent: usize,
}

impl Batches {
    /// More than this many cluster names mean that some other column is under that heading.
    const MAX_CLUSTERS: usize = 1000;

    fn meet(&mut self, cluster: &str) -> Result<(), String> {
        if self
            .clusters
            .get(self.recent)
            .is_none_or(|recent| recent != cluster)
        {
            self.recent = self
                .clusters
                .iter()
                .position(|known| known == cluster)
                .unwrap_or(self.clusters.len());
            if self.recent == Self::MAX_CLUSTERS {
                return Err(format!(
                    "one import takes at most {} clusters",
                    Self::MAX_CLUSTERS
                ));
            } else if self.recent == self.clusters.len() {
                self.clusters.push(cluster.into());
            }
        }
        Ok(())
    }

    fn added(&mut self, text: &[&str]) {
        self.text_bytes += text.iter().map(|text| text.len()).sum::<usize>();
        if self.batch.len() >= BATCH_ROWS || self.text_bytes >= BATCH_TEXT_BYTES {
            self.send();
        }
    }

    fn send(&mut self) {
        self.text_bytes = 0;
        if !self.batch.is_empty() {
            self.closed |= self.sender.send(mem::take(&mut self.batch)).is_err();
        }
    }
}

impl Sink for Batches {
    fn attempt(&mut self, attempt: &Attempt) -> Result<(), String> {
        self.meet(attempt.cluster)?;
        self.batch
            .push(attempt)
            .map_err(|invalid| invalid.to_string())?;
        self.added(&[attempt.name, attempt.comment, attempt.node_list]);
        Ok(())
    }

    fn interval(&mut self, interval: Interval) -> Result<(), String> {
        self.meet(&interval.cluster)?;
        self.batch.push_interval(interval);
        self.added(&[]);
        Ok(())
    }

    fn is_closed(&self) -> bool {
        self.closed
    }
}
