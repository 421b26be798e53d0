//! Aligned columns for a terminal.

use std::{
    fmt::{Display, Write as _},
    io::{self, Write},
};

use unicode_width::UnicodeWidthStr;

use super::printable;

const GAP: usize = 2;

/// All cells share one buffer, since the whole queue may be in it.
pub struct Table {
    /// Each column's width, and whether it is aligned to the right.
    columns: Vec<(usize, bool)>,
    text: String,
    /// Each cell's end in `text`, and its width.
    cells: Vec<(u32, u32)>,
    next_column: usize,
}

impl Table {
    /// A heading that starts with `>` is of a column aligned to the right.
    pub fn new(headings: &[&str]) -> Self {
        let columns = headings.iter().map(|heading| (0, heading.starts_with('>'))).collect();
        let mut table = Table { columns, text: String::new(), cells: Vec::new(), next_column: 0 };
        if headings.iter().any(|heading| !heading.is_empty()) {
            headings.iter().for_each(|heading| _ = table.text(heading.trim_start_matches('>')));
        }
        table
    }

    /// Adds the next cell. A row is full when each column has one.
    pub fn text(&mut self, text: &str) -> &mut Self {
        self.joined(&[text])
    }

    #[inline]
    pub fn joined(&mut self, parts: &[&str]) -> &mut Self {
        let start = self.text.len();
        parts.iter().for_each(|part| self.text.push_str(part));
        self.end_cell(start)
    }

    pub fn value(&mut self, value: impl Display) -> &mut Self {
        let start = self.text.len();
        let _ = write!(self.text, "{value}");
        self.end_cell(start)
    }

    fn end_cell(&mut self, start: usize) -> &mut Self {
        let mut width = self.text.len() - start;
        if !self.text.as_bytes()[start..].iter().all(|byte| (b' '..=b'~').contains(byte)) {
            let safe = printable(&self.text[start..]).into_owned();
            self.text.replace_range(start.., &safe);
            width = safe.width();
        }
        let index = self.next_column;
        self.next_column = if index + 1 < self.columns.len() { index + 1 } else { 0 };
        self.columns[index].0 = self.columns[index].0.max(width);
        self.cells.push((self.text.len() as u32, width as u32));
        self
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let (mut start, mut line) = (0, Vec::new());
        for row in self.cells.chunks(self.columns.len()) {
            // Cells are copied over blanks. A cell may have more bytes than width.
            let bytes = row.last().map_or(0, |&(end, _)| end as usize - start);
            line.clear();
            line.resize(bytes + self.columns.iter().map(|(width, _)| width + GAP).sum::<usize>(), b' ');
            let (mut at, mut filled) = (0, 0);
            for (&(end, width), &(column, right)) in row.iter().zip(&self.columns) {
                let (text, padding) = (&self.text.as_bytes()[start..end as usize], column - width as usize);
                let from = at + if right { padding } else { 0 };
                line[from..][..text.len()].copy_from_slice(text);
                filled = if text.is_empty() { filled } else { from + text.len() };
                (at, start) = (at + text.len() + padding + GAP, end as usize);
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
        table.text("計算").value(4).text("").text("a\n\x1b[2J").value(128).text("x");
        let mut out = Vec::new();
        table.write(&mut out).unwrap();
        let expected = "NAME          CPUS  NOTE\n計算             4\na\\n\\u{1b}[2J   128  x\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
