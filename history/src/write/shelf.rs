//! A set of blocks, and changes to it. Blocks may overlap in time.

use crate::{
    Batch, Result,
    columns::{BLOCK_ROWS, Block, CHUNK, Col, Reader, Row},
    records,
    store::{Changes, Read, Space, encode, load},
};

/// A rewrite costs tens of milliseconds, so one commit makes only a few.
const REWRITES_PER_COMMIT: usize = 4;

/// A batch's row, in the order of blocks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub submission: u128,
    pub index: u32,
}

/// The bits of a submission that are its time.
pub const SUBMIT_TIME: u128 = !0 << 96;

/// A submission without its time.
pub fn job_of(submission: u128) -> u128 {
    submission & !SUBMIT_TIME
}

/// Those rows of a batch, sorted, by cluster code.
pub fn sort(batch: &Batch, indexes: impl Iterator<Item = u32>) -> Vec<Vec<Entry>> {
    let mut clusters = vec![Vec::new(); batch.dictionaries[Col::Cluster as usize].len()];
    for index in indexes {
        let row = &batch.rows[index as usize];
        clusters[row[Col::Cluster] as usize].push(Entry {
            submission: row.submission(),
            index,
        });
    }
    clusters
        .iter_mut()
        .for_each(|entries| entries.sort_unstable());
    clusters
}

/// A stored row that has the same submission as a new one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Found {
    /// Its place in the batch that it was copied to.
    pub entry: Entry,
    block: usize,
    row: u32,
}

/// What one commit will change.
pub struct Edit {
    next_block: u64,
    summed: bool,
    pub changes: Changes,
}

impl Edit {
    pub fn new(store: &dyn Read) -> Result<Self> {
        let next_block = load(store, &Space::NextBlock.key(&[]))?.unwrap_or(0);
        Ok(Self {
            next_block,
            summed: true,
            changes: Vec::new(),
        })
    }

    /// For an empty store that serves one question, where making summaries would take longer than they save.
    pub fn unsummed() -> Self {
        Self {
            next_block: 0,
            summed: false,
            changes: Vec::new(),
        }
    }

    /// Packs sorted rows of one cluster into blocks of equal size.
    pub fn pack(&mut self, batch: &Batch, entries: &[Entry]) -> Vec<Block> {
        let size = entries
            .len()
            .div_ceil(entries.len().div_ceil(BLOCK_ROWS).max(1))
            .max(1);
        let blocks = entries.chunks(size).map(|entries| {
            let order: Vec<u32> = entries.iter().map(|entry| entry.index).collect();
            self.next_block += 1;
            Block::write(
                self.next_block,
                batch,
                &order,
                self.summed,
                &mut self.changes,
            )
        });
        blocks.collect()
    }

    pub fn finish(mut self) -> Changes {
        self.changes
            .push((Space::NextBlock.key(&[]), Some(encode(&self.next_block))));
        self.changes
    }
}

pub struct Shelf<'a> {
    store: &'a dyn Read,
    space: Space,
    pub blocks: Vec<Block>,
    changed: Vec<bool>,
}

impl<'a> Shelf<'a> {
    pub fn open(store: &'a dyn Read, space: Space) -> Result<Self> {
        let stored: Vec<records::Block> = space.values(store)?;
        let blocks: Vec<Block> = stored.into_iter().map(Block::from).collect();
        Ok(Self {
            store,
            space,
            changed: vec![false; blocks.len()],
            blocks,
        })
    }

    pub fn reader(&self, block: usize) -> Reader<'_> {
        Reader::new(self.store, &self.blocks[block])
    }

    /// Copies the rows that share a submission with those entries, and lists them in order.
    pub fn find(&self, cluster: &str, entries: &[Entry], into: &mut Batch) -> Result<Vec<Found>> {
        self.find_by(!0, cluster, entries, into)
    }

    /// The same for rows that share only those leading bits of one.
    pub fn find_by(
        &self,
        bits: u128,
        cluster: &str,
        entries: &[Entry],
        into: &mut Batch,
    ) -> Result<Vec<Found>> {
        let mut found = Vec::new();
        for (index, block) in self
            .blocks
            .iter()
            .enumerate()
            .filter(|(_, block)| block.cluster == cluster)
        {
            let candidates = submitted_in(entries, block.range(Col::Submit));
            let ids = block.ids.0..=block.ids.1;
            if !candidates.iter().any(|entry| {
                bits == SUBMIT_TIME || ids.contains(&((entry.submission >> 32) as u64))
            }) {
                continue;
            }
            let mut reader = self.reader(index);
            let mut rows = Vec::new();
            for chunk in 0..block.rows.div_ceil(CHUNK) {
                let mut candidates = submitted_in(candidates, reader.submit_range(chunk)?)
                    .iter()
                    .peekable();
                if candidates.peek().is_none() {
                    continue;
                }
                for (row, submission) in submissions(&mut reader, chunk)? {
                    let key = submission & bits;
                    while candidates
                        .next_if(|entry| entry.submission & bits < key)
                        .is_some()
                    {}
                    if candidates
                        .peek()
                        .is_some_and(|entry| entry.submission & bits == key)
                        && !block.is_dead(row)
                    {
                        let entry = Entry {
                            submission,
                            index: (into.rows.len() + rows.len()) as u32,
                        };
                        found.push(Found {
                            entry,
                            block: index,
                            row,
                        });
                        rows.push(row);
                    }
                }
            }
            reader.copy_rows(&rows, into)?;
        }
        found.sort_unstable();
        Ok(found)
    }

    /// Copies a block's rows whose [`job_of`] is wanted.
    pub fn jobs(&self, block: usize, is_wanted: impl Fn(u128) -> bool) -> Result<Batch> {
        let (mut reader, block, mut rows) = (self.reader(block), &self.blocks[block], Vec::new());
        for chunk in 0..block.rows.div_ceil(CHUNK) {
            let wanted = submissions(&mut reader, chunk)?
                .filter(|&(_, submission)| is_wanted(job_of(submission)));
            rows.extend(
                wanted
                    .map(|(row, _)| row)
                    .filter(|&row| !block.is_dead(row)),
            );
        }
        let mut batch = Batch::default();
        reader.copy_rows(&rows, &mut batch)?;
        Ok(batch)
    }

    pub fn remove(&mut self, found: &[Found]) {
        for found in found {
            self.blocks[found.block].dead.push(found.row);
            self.changed[found.block] = true;
        }
        self.blocks
            .iter_mut()
            .for_each(|block| block.dead.sort_unstable());
    }

    pub fn remove_rows(&mut self, block: usize, rows: &[u32]) {
        self.blocks[block].dead.extend(rows);
        self.blocks[block].dead.sort_unstable();
        self.changed[block] |= !rows.is_empty();
    }

    /// Writes those rows as new blocks, and records what was removed.
    pub fn save(
        mut self,
        batch: &mut Batch,
        clusters: Vec<Vec<Entry>>,
        edit: &mut Edit,
    ) -> Result<()> {
        let mut written = Vec::new();
        for (code, mut entries) in clusters
            .into_iter()
            .enumerate()
            .filter(|(_, entries)| !entries.is_empty())
        {
            if entries.len() < BLOCK_ROWS / 2 {
                let cluster = batch.name(Col::Cluster, code as u32).to_owned();
                for index in (0..self.blocks.len()).rev() {
                    let block = &self.blocks[index];
                    let live = block.rows - block.dead.len();
                    if block.cluster == cluster
                        && live < BLOCK_ROWS / 2
                        && entries.len() + live <= BLOCK_ROWS
                    {
                        entries.extend(self.take(index, batch)?);
                    }
                }
                entries.sort_unstable();
            }
            written.extend(edit.pack(batch, &entries));
        }
        let mut rewrites = 0;
        for index in 0..self.blocks.len() {
            if (1..self.blocks[index].rows).contains(&self.blocks[index].dead.len())
                && rewrites < REWRITES_PER_COMMIT
            {
                rewrites += 1;
                let mut batch = Batch::default();
                let entries = self.take(index, &mut batch)?;
                written.extend(edit.pack(&batch, &entries));
            }
        }
        let changed = self
            .blocks
            .iter()
            .zip(&self.changed)
            .filter(|(_, changed)| **changed)
            .map(|(block, _)| block);
        for block in changed.chain(&written) {
            let lives = block.dead.len() < block.rows;
            if !lives {
                block.delete(&mut edit.changes);
            }
            edit.changes.push((
                self.space.key(&[block.number]),
                lives.then(|| encode(&records::Block::from(block.clone()))),
            ));
        }
        Ok(())
    }

    /// Moves what is left of a block into a batch.
    fn take(&mut self, block: usize, into: &mut Batch) -> Result<Vec<Entry>> {
        let rows: Vec<u32> = self.blocks[block].live_rows().collect();
        let before = into.rows.len();
        self.reader(block).copy_rows(&rows, into)?;
        self.remove_rows(block, &rows);
        let entries = into.rows.iter().enumerate().skip(before);
        Ok(entries
            .map(|(index, row)| Entry {
                submission: row.submission(),
                index: index as u32,
            })
            .collect())
    }
}

/// Each row of a chunk, dead or not.
fn submissions(
    reader: &mut Reader,
    chunk: usize,
) -> Result<impl Iterator<Item = (u32, u128)> + use<>> {
    let mut keys = [[0; CHUNK]; 4];
    for (col, values) in Row::SUBMISSION.into_iter().zip(&mut keys) {
        reader.unpack(col as usize, chunk, std::slice::from_mut(values))?;
    }
    let rows = chunk * CHUNK..reader.block.rows.min((chunk + 1) * CHUNK);
    Ok(rows.map(move |row| {
        (
            row as u32,
            Row::submission_of(std::array::from_fn(|key| keys[key][row % CHUNK])),
        )
    }))
}

pub fn submitted_in(entries: &[Entry], (first, last): (u32, u32)) -> &[Entry] {
    let time = |entry: &Entry| (entry.submission >> 96) as u32;
    let entries = &entries[entries.partition_point(|entry| time(entry) < first)..];
    &entries[..entries.partition_point(|entry| time(entry) <= last)]
}
