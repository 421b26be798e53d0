//! A file as numbered lines, in bounded memory.

use std::{
    borrow::Cow,
    io::{self, BufRead, BufReader, Read},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::Error;

/// Longer lines are rejected. Slurm itself allows 1 MiB for a submit line.
pub const MAX_LINE_BYTES: usize = 4 << 20;
const BUFFER_BYTES: usize = 256 << 10;

/// Files that people may take for a log, by their first bytes, and what to do about each.
const CONTAINERS: [(&[u8], &str); 6] = [
    (
        b"PK\x03\x04",
        "a spreadsheet or a zip archive: save it as CSV, or unpack it",
    ),
    (b"\xd0\xcf\x11\xe0", "a spreadsheet: save it as CSV"),
    (
        b"\x28\xb5\x2f\xfd",
        "compressed with zstd: use `zstdcat FILE | spulse import -`",
    ),
    (
        b"\xfd7zXZ",
        "compressed with xz: use `xzcat FILE | spulse import -`",
    ),
    (
        b"BZh9",
        "compressed with bzip2: use `bzcat FILE | spulse import -`",
    ),
    (
        b"PAR1",
        "Parquet: import the sacct form of the export instead",
    ),
];

/// A line's number and, unless it is too long, its text.
pub type Line<'a> = (u64, Option<Cow<'a, str>>);

pub struct Lines<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    /// The unread part of the buffer.
    start: usize,
    end: usize,
    ended: bool,
    terminator: u8,
    number: u64,
}

/// A file's text, whether or not it is gzipped or has a byte-order mark.
pub fn decoded<'a>(source: impl Read + 'a) -> io::Result<impl Read + 'a> {
    let mut source = BufReader::with_capacity(64 << 10, source);
    let source: Box<dyn Read> = match source.fill_buf()?.first() {
        Some(0x1f) => Box::new(MultiGzDecoder::new(source)),
        _ => Box::new(source),
    };
    Ok(DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(source))
}

impl<'a> Lines<'a> {
    pub fn open(text: impl Read + 'a) -> Result<Self, Error> {
        let mut lines = Self {
            source: Box::new(text),
            buffer: vec![0; BUFFER_BYTES],
            start: 0,
            end: 0,
            ended: false,
            terminator: b'\n',
            number: 0,
        };
        while !lines.ended && lines.end < BUFFER_BYTES {
            lines.fill()?;
        }
        let head = &lines.buffer[..lines.end];
        if let Some((_, advice)) = CONTAINERS.iter().find(|(magic, _)| head.starts_with(magic)) {
            return Err(Error::Refused(format!("this file is {advice}")));
        }
        if head.get(257..262) == Some(b"ustar") {
            return Err(Error::Refused(
                "this is a tar archive: unpack it and import the folder".into(),
            ));
        }
        if !head.contains(&b'\n') {
            lines.terminator = b'\r';
        }
        Ok(lines)
    }

    /// The first lines, to recognise the format by. They are still to be read.
    pub fn head(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.buffer[..self.end]
            .split(|&byte| byte == self.terminator)
            .map(text)
    }

    pub fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        let (mut searched, mut too_long) = (0, false);
        let length = loop {
            let unread = &self.buffer[self.start..self.end];
            if let Some(at) = memchr::memchr(self.terminator, &unread[searched..]) {
                break searched + at;
            }
            searched = unread.len();
            if self.ended {
                if searched == 0 && !too_long {
                    return Ok(None);
                }
                break searched;
            }
            if searched >= MAX_LINE_BYTES {
                (self.start, searched, too_long) = (self.end, 0, true);
            }
            self.fill()?;
        };
        let line = &self.buffer[self.start..self.start + length];
        self.start = self.end.min(self.start + length + 1);
        self.number += 1;
        Ok(Some((self.number, (!too_long).then(|| text(line)))))
    }

    fn fill(&mut self) -> io::Result<()> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == self.buffer.len() {
            self.buffer.resize(self.end * 2, 0);
        }
        match self.source.read(&mut self.buffer[self.end..]) {
            Ok(0) => self.ended = true,
            Ok(read) => self.end += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn text(line: &[u8]) -> Cow<'_, str> {
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    // The strict check is several times faster than the lossy one.
    let line = str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::Borrowed);
    // A spreadsheet that was not told the separator takes each line for one cell, and quotes it when it saves.
    match line
        .strip_prefix('"')
        .and_then(|line| line.strip_suffix('"'))
    {
        Some(cell) if !cell.split("\"\"").any(|part| part.contains('"')) => {
            cell.replace("\"\"", "\"").into()
        }
        _ => line,
    }
}

/// Whether a line holds nothing but what a spreadsheet writes for an empty row.
pub fn is_blank(line: &str) -> bool {
    line.bytes()
        .all(|byte| matches!(byte, b' ' | b'\t' | b'\r' | b',' | b';' | b'|' | b'"'))
}

/// Where the fields of a line lie.
#[derive(Default, Clone)]
pub struct Cuts(pub Vec<(u32, u32)>);

impl Cuts {
    pub fn split(&mut self, line: &str, separator: &str) {
        let (line, separator) = (line.as_bytes(), separator.as_bytes());
        self.0.clear();
        let mut start = 0;
        let mut cut = |at: usize| {
            self.0.push((start as u32, at as u32));
            start = at + separator.len();
        };
        if let &[separator] = separator {
            // Fields are too short for memchr to pay for its call, so compare eight bytes at a time.
            const LOW: u64 = u64::from_ne_bytes([0x7f; 8]);
            let (words, rest) = line.as_chunks::<8>();
            for (index, word) in words.iter().enumerate() {
                let word = u64::from_le_bytes(*word) ^ u64::from_ne_bytes([separator; 8]);
                let mut hits = !(((word & LOW) + LOW) | word | LOW);
                while hits != 0 {
                    cut(index * 8 + hits.trailing_zeros() as usize / 8);
                    hits &= hits - 1;
                }
            }
            (line.len() - rest.len()..line.len())
                .filter(|&at| line[at] == separator)
                .for_each(&mut cut);
        } else {
            memchr::memmem::find_iter(line, separator).for_each(&mut cut);
        }
        cut(line.len());
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// A field of the line that was split; empty if there is none.
    #[inline]
    pub fn get<'a>(&self, line: &'a str, index: usize) -> &'a str {
        self.0
            .get(index)
            .map_or("", |&(start, end)| &line[start as usize..end as usize])
    }

    /// The fields from `first` to `last`, with the separators between them.
    pub fn span<'a>(&self, line: &'a str, first: usize, last: usize) -> &'a str {
        &line[self.0[first].0 as usize..self.0[last].1 as usize]
    }
}
