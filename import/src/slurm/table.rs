//! Rows of sacct and sacctmgr. Slurm quotes nothing, so separators and line breaks in users' text are told by shape.

use foldhash::HashSet;
use spulse_history::{
    Attempt,
    sacct::{TextField, declared_columns},
};

use super::{
    SACCT_COMMAND,
    columns::{Column, Shape, XDMOD, named, plain_name},
};
use crate::{
    Error,
    lines::{Cuts, MAX_LINE_BYTES},
    values::{Reason, quoted},
};

const PADDING: [char; 2] = [',', ';'];
const MAX_COLUMNS: usize = 1000;
/// How many splits of one row are tried.
const MAX_TRIES: u32 = 20_000;
const MAX_REMEMBERED_WORDS: usize = 100_000;

/// One line or more, cut into as many fields as the table has columns.
#[derive(Default)]
pub struct Row {
    pub text: String,
    pub cuts: Cuts,
    /// It was cut with no regard to quotes, since one is left open.
    pub has_open_quote: bool,
}

pub enum Misfit {
    Short,
    Bad(Reason),
}

pub struct Table {
    separator: String,
    /// Whether fields may be in quotes, as a spreadsheet writes them.
    quoting: bool,
    header: Option<String>,
    /// Whether a spreadsheet has split the lines at their commas, and made them all as long as the longest.
    padded: bool,
    shapes: Vec<Shape>,
    positions: [usize; Column::Unused as usize + 1],
    /// The fields that are declared to be in a column of sacct, each with its position.
    declared: Vec<(&'static TextField, usize)>,
    /// Columns of names that lie between two of free text, where shape alone cannot place a surplus separator.
    between: Vec<usize>,
    words: HashSet<String>,
}

fn declared_fields(names: &[&str]) -> Vec<(&'static TextField, usize)> {
    let find = |(column, field)| {
        let wanted = plain_name(column);
        let position = names
            .iter()
            .position(|name| plain_name(name.trim()) == wanted)?;
        Some((field, position))
    };
    declared_columns().filter_map(find).collect()
}

impl Table {
    pub fn from_header(line: &str) -> Result<Option<Self>, Error> {
        let (header, line) = (
            line,
            if line.contains('|') {
                line.trim_end_matches(PADDING)
            } else {
                line
            },
        );
        let is_name = |c: char| c.is_alphanumeric() || " _\"%\u{feff}".contains(c);
        let knows = |names: &[&str]| {
            let known = names
                .iter()
                .filter_map(|name| named(name))
                .filter(|(column, _)| *column != Column::Unused);
            names.len() <= MAX_COLUMNS && known.count() >= 3
        };
        let rest = line.trim_start_matches(is_name);
        let run = &rest[..rest.find(is_name).unwrap_or(rest.len())];
        // A run of separators is an empty column unless its characters differ, as in --delimiter='^|^'.
        let first = rest
            .chars()
            .next()
            .map_or("", |first| &rest[..first.len_utf8()]);
        for separator in [run, first, "|", "\t", ";", ","]
            .into_iter()
            .filter(|separator| !separator.is_empty())
        {
            let names: Vec<_> = line.split(separator).take(MAX_COLUMNS + 1).collect();
            if knows(&names) {
                let table = Self::new(&names, separator, line);
                return Ok(Some(Self {
                    header: Some(header.into()),
                    padded: header != line,
                    ..table
                }));
            }
        }
        let words: Vec<_> = line.split_whitespace().take(MAX_COLUMNS + 1).collect();
        if knows(&words)
            && words
                .iter()
                .any(|word| ["JobID", "JobIDRaw", "NodeName"].contains(word))
        {
            return Err(Error::Refused(format!(
                "its columns are padded with spaces, and Slurm cuts values to fit those. Export it with -P:\n  {SACCT_COMMAND}"
            )));
        }
        Ok(None)
    }

    /// Tries a row against the given columns, or else against XDMoD's.
    pub fn from_row(line: &str, columns: Option<&str>) -> Result<Option<Self>, Error> {
        for layout in columns.as_ref().map_or(&XDMOD[..], std::slice::from_ref) {
            let names: Vec<_> = layout
                .split([',', ' ', '|'])
                .filter(|name| !name.is_empty())
                .collect();
            if names.len() > MAX_COLUMNS || names.iter().all(|name| named(name).is_none()) {
                return Err(Error::Refused(format!(
                    "--columns {} names no column of sacct",
                    quoted(layout)
                )));
            }
            for separator in ["|", "\t", ";", ","] {
                let mut table = Self::new(&names, separator, line);
                if table.fits(line) {
                    return Ok(Some(table));
                }
            }
        }
        Ok(None)
    }

    fn new(names: &[&str], separator: &str, first_line: &str) -> Self {
        let names = names.strip_suffix(&[""]).unwrap_or(names);
        let mut positions = [usize::MAX; Column::Unused as usize + 1];
        let mut shapes = Vec::new();
        for (position, name) in names.iter().enumerate() {
            let (column, shape) = named(name.trim()).unwrap_or((Column::Unused, Shape::Word));
            positions[column as usize] = positions[column as usize].min(position);
            shapes.push(shape);
        }
        // `sacct -p` ends each line with the separator. With a header, that is one more column with nothing in it.
        let has_header = first_line
            .split(separator)
            .any(|name| named(name).is_some_and(|(_, shape)| shape == Shape::Time));
        let fields = first_line.split(separator).count();
        if first_line.ends_with(separator) && (has_header || fields > names.len()) {
            shapes.push(Shape::Word);
        }
        let open = |side: &mut dyn Iterator<Item = &Shape>| {
            side.take_while(|shape| !shape.is_strict())
                .any(|shape| shape.may_hold(separator))
        };
        let between = (0..shapes.len())
            .filter(|&at| {
                !shapes[at].is_strict()
                    && shapes[at] != Shape::Free
                    && positions[..Column::Unused as usize].contains(&at)
            })
            .filter(|&at| {
                open(&mut shapes[..at].iter().rev()) && open(&mut shapes[at + 1..].iter())
            })
            .collect();
        let quoting = separator != "|" || first_line.starts_with('"');
        Self {
            separator: separator.into(),
            quoting,
            header: None,
            padded: false,
            shapes,
            positions,
            declared: declared_fields(names),
            between,
            words: HashSet::default(),
        }
    }

    pub fn has_header(&self) -> bool {
        self.header.is_some()
    }

    pub fn holds_events(&self) -> bool {
        (self.has(Column::NodeName) || self.has(Column::Tres))
            && !self.has(Column::JobId)
            && !self.has(Column::JobIdRaw)
    }

    #[inline]
    pub fn has(&self, column: Column) -> bool {
        self.positions[column as usize] != usize::MAX
    }

    /// A value without the spaces around it; empty if the table has no such column.
    #[inline]
    pub fn get<'a>(&self, row: &'a Row, column: Column) -> &'a str {
        row.cuts
            .get(&row.text, self.positions[column as usize])
            .trim_ascii()
    }

    /// Sets the fields that an attempt takes from their columns as they are.
    #[inline]
    pub fn fill_declared<'a>(&self, row: &'a Row, attempt: &mut Attempt<'a>) {
        for &(field, position) in &self.declared {
            field.set(attempt, row.cuts.get(&row.text, position).trim_ascii());
        }
    }

    /// Files that were joined end to end repeat their header.
    #[inline]
    pub fn is_header(&self, line: &str) -> bool {
        self.header.as_deref() == Some(line)
    }

    pub fn ends_in_free_text(&self) -> bool {
        self.shapes.last() == Some(&Shape::Free)
    }

    /// Whether a line that stops in this row's last field may go on in the next line.
    pub fn may_go_on(&self, row: &Row) -> bool {
        row.text.len() < MAX_LINE_BYTES
            && self
                .shapes
                .iter()
                .take(row.cuts.len())
                .any(|&shape| shape == Shape::Free)
    }

    /// Whether a short line has the look of a row's start, up to its first free text.
    pub fn starts_like_a_row(&self, row: &Row) -> bool {
        let fixed = self
            .shapes
            .iter()
            .take_while(|&&shape| shape != Shape::Free)
            .count()
            .min(row.cuts.len());
        (row.cuts.len() > 1 || self.shapes[0] == Shape::Id)
            && self.leads_like_a_row(row, fixed.min(2))
    }

    /// Whether a line is a whole row, in which every value has its shape.
    pub fn fits(&mut self, line: &str) -> bool {
        let mut row = Row::default();
        self.cut(line, &mut row).is_ok() && self.leads_like_a_row(&row, self.shapes.len())
    }

    fn leads_like_a_row(&self, row: &Row, columns: usize) -> bool {
        self.shapes
            .iter()
            .take(columns)
            .enumerate()
            .all(|(at, shape)| shape.fits(row.cuts.get(&row.text, at)))
    }

    pub fn too_short(&self, fields: usize, line: &str) -> Reason {
        format!(
            "{} has {fields} of the {} columns",
            quoted(line),
            self.shapes.len()
        )
    }

    #[inline]
    pub fn cut(&mut self, line: &str, row: &mut Row) -> Result<(), Misfit> {
        let line = if self.padded {
            line.trim_end_matches(PADDING)
        } else {
            line
        };
        row.text.clear();
        let has_quotes = self.quoting && line.contains('"');
        row.has_open_quote = has_quotes && !self.unquote(line, row);
        if !has_quotes || row.has_open_quote {
            row.text.clear();
            row.text.push_str(line);
            row.cuts.split(line, &self.separator);
        }
        match row.cuts.len().checked_sub(self.shapes.len()) {
            None => return Err(Misfit::Short),
            Some(0) => {}
            Some(surplus) => return self.place(surplus, row).map_err(Misfit::Bad),
        }
        for &at in &self.between {
            let word = row.cuts.get(&row.text, at);
            if self.words.len() < MAX_REMEMBERED_WORDS && !self.words.contains(word) {
                self.words.insert(word.into());
            }
        }
        Ok(())
    }

    /// Cuts a line by the rules of CSV, unless a quote is left open.
    fn unquote(&self, mut line: &str, row: &mut Row) -> bool {
        row.cuts.0.clear();
        loop {
            let start = row.text.len();
            if let Some(mut rest) = line.trim_start_matches(' ').strip_prefix('"') {
                line = loop {
                    let Some((text, after)) = rest.split_once('"') else {
                        return false;
                    };
                    row.text.push_str(text);
                    let Some(after) = after.strip_prefix('"') else {
                        break after;
                    };
                    row.text.push('"');
                    rest = after;
                };
            }
            let (text, rest) = line
                .split_once(&self.separator)
                .map_or((line, None), |(text, rest)| (text, Some(rest)));
            row.text.push_str(text);
            row.cuts.0.push((start as u32, row.text.len() as u32));
            let Some(rest) = rest else { return true };
            row.text.push_str(&self.separator);
            line = rest;
        }
    }

    /// Gives surplus separators to the columns that may hold them, so that every other value has its shape.
    #[cold]
    fn place(&self, surplus: usize, row: &mut Row) -> Result<(), Reason> {
        let mut search = Search {
            table: self,
            row,
            chosen: Vec::new(),
            found: Vec::new(),
            tries: 0,
        };
        search.from(0, surplus);
        let (mut found, exhausted) = (search.found, search.tries > MAX_TRIES);
        if found.is_empty()
            && row.cuts.0[self.shapes.len()..]
                .iter()
                .all(|(start, end)| start == end)
        {
            row.cuts.0.truncate(self.shapes.len());
            return Ok(());
        }
        let differ = |a: &Cuts, b: &Cuts| {
            let read = |at: &&usize| {
                self.shapes
                    .get(**at)
                    .is_some_and(|&shape| shape != Shape::Free)
            };
            let mut positions = self.positions[..Column::Unused as usize]
                .iter()
                .filter(read);
            positions.any(|&at| a.get(&row.text, at) != b.get(&row.text, at))
        };
        let ambiguous = |found: &[Cuts]| found.iter().any(|cuts| differ(cuts, &found[0]));
        let fitted = !found.is_empty();
        if ambiguous(&found) {
            let familiar = |cuts: &Cuts| {
                self.between
                    .iter()
                    .filter(|&&at| self.words.contains(cuts.get(&row.text, at)))
                    .count()
            };
            let most = found.iter().map(familiar).max();
            found.retain(|cuts| Some(familiar(cuts)) == most);
        }
        if !fitted || exhausted || ambiguous(&found) {
            return Err(format!(
                "it has {} fields for {} columns, and {} way to share the {:?} among them fits",
                row.cuts.len(),
                self.shapes.len(),
                if fitted { "more than one" } else { "no" },
                self.separator
            ));
        }
        row.cuts = found.swap_remove(0);
        Ok(())
    }
}

struct Search<'a> {
    table: &'a Table,
    row: &'a Row,
    chosen: Vec<(u32, u32)>,
    found: Vec<Cuts>,
    tries: u32,
}

impl Search<'_> {
    fn from(&mut self, field: usize, surplus: usize) {
        let Table {
            shapes, separator, ..
        } = self.table;
        let column = self.chosen.len();
        let Some(&shape) = shapes.get(column) else {
            return self.found.push(Cuts(self.chosen.clone()));
        };
        let most = if shape.may_hold(separator) {
            surplus
        } else {
            0
        };
        let least = if shapes[column + 1..]
            .iter()
            .any(|shape| shape.may_hold(separator))
        {
            0
        } else {
            surplus
        };
        for taken in least..=most {
            self.tries += 1;
            if self.tries > MAX_TRIES {
                return;
            }
            let cuts = &self.row.cuts;
            if shape.fits(cuts.span(&self.row.text, field, field + taken)) {
                self.chosen.push((cuts.0[field].0, cuts.0[field + taken].1));
                self.from(field + taken + 1, surplus - taken);
                self.chosen.pop();
            }
        }
    }
}
