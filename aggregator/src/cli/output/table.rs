//! Aligned columns for a terminal.

use std::{
    fmt::Display,
    io::{self, Write},
};

use unicode_width::UnicodeWidthStr;

use super::printable;

const GAP: usize = 2;

/// All cells share one buffer, since the whole queue may be in it.
pub struct Table {
    /// Each column's width, and whether it is aligned to the right.
    columns: Vec<(usize, bool)>,
    /// Each cell is ended by a tab, which printable text does not have.
    text: String,
    /// Where each row begins, and where the next one will.
    starts: Vec<usize>,
    next_column: usize,
}

impl Table {
    /// A heading that starts with `>` is of a column aligned to the right.
    pub fn new(headings: &[&str]) -> Self {
        let columns = headings
            .iter()
            .map(|heading| (0, heading.starts_with('>')))
            .collect();
        let mut table = Table {
            columns,
            text: String::new(),
            starts: vec![0],
            next_column: 0,
        };
        if headings.iter().any(|heading| !heading.is_empty()) {
            headings
                .iter()
                .for_each(|heading| _ = table.text(heading.trim_start_matches('>')));
        }
        table
    }

    /// The full ones, with the heading.
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    /// Adds the next cell. A row is full when each column has one.
    #[inline]
    pub fn text(&mut self, text: &str) -> &mut Self {
        self.joined(&[text])
    }

    #[inline]
    pub fn joined(&mut self, parts: &[&str]) -> &mut Self {
        let (start, mut is_plain) = (self.text.len(), true);
        for part in parts {
            is_plain &= part.bytes().all(|byte| (b' '..=b'~').contains(&byte));
            self.text.push_str(part);
        }
        let width = if is_plain {
            self.text.len() - start
        } else {
            self.disarm(start)
        };
        self.text.push('\t');
        let widest = &mut self.columns[self.next_column].0;
        *widest = width.max(*widest);
        self.next_column += 1;
        if self.next_column == self.columns.len() {
            self.next_column = 0;
            self.starts.push(self.text.len());
        }
        self
    }

    pub fn value(&mut self, value: impl Display) -> &mut Self {
        self.text(&value.to_string())
    }

    /// Makes the last cell printable, and gives its width.
    #[cold]
    fn disarm(&mut self, start: usize) -> usize {
        let safe = printable(&self.text[start..]).into_owned();
        self.text.replace_range(start.., &safe);
        safe.width()
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        self.write_part(out, 0..self.rows() + usize::from(self.next_column > 0), 0)
    }

    /// Those rows, from that column on.
    pub fn write_part(
        &self,
        out: &mut impl Write,
        rows: impl Iterator<Item = usize>,
        first: usize,
    ) -> io::Result<()> {
        let (room, mut line) = (
            self.columns
                .iter()
                .map(|(width, _)| width + GAP)
                .sum::<usize>(),
            Vec::new(),
        );
        for row in rows {
            let row = &self.text
                [self.starts[row]..self.starts.get(row + 1).copied().unwrap_or(self.text.len())];
            // Cells are copied over blanks. A cell may have more bytes than width.
            line.clear();
            line.resize(row.len() + room, b' ');
            let (mut start, mut at, mut filled, is_ascii) = (0, 0, 0, row.is_ascii());
            let ends = memchr::memchr_iter(b'\t', row.as_bytes());
            let cells = ends.map(|end| &row[std::mem::replace(&mut start, end + 1)..end]);
            for (text, &(column, right)) in cells.zip(&self.columns).skip(first) {
                let padding = column - if is_ascii { text.len() } else { text.width() };
                let from = at + if right { padding } else { 0 };
                line[from..][..text.len()].copy_from_slice(text.as_bytes());
                filled = if text.is_empty() {
                    filled
                } else {
                    from + text.len()
                };
                at += text.len() + padding + GAP;
            }
            line[filled] = b'\n';
            out.write_all(&line[..=filled])?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_aligns_by_width_and_disarms_text() {
        let mut table = Table::new(&["NAME", ">CPUS", "NOTE"]);
        table
            .text("計算")
            .value(4)
            .text("")
            .text("a\n\x1b[2J")
            .value(128)
            .text("x");
        let mut out = Vec::new();
        table.write(&mut out).unwrap();
        let expected = "NAME          CPUS  NOTE\n計算             4\na\\n\\u{1b}[2J   128  x\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
