//! What reports group and filter by.

use crate::{
    Error, Period, Result, Site, Unit,
    columns::{Col, Cursor, Names, Reader, VECTOR, flag},
    schema::{Privacy, TEXT_FIELDS},
    site::{Application, Level},
};

const SIZES: [&str; 19] = [
    "",
    "0",
    "1",
    "2",
    "3-4",
    "5-8",
    "9-16",
    "17-32",
    "33-64",
    "65-128",
    "129-256",
    "257-512",
    "513-1024",
    "1025-2048",
    "2049-4096",
    "4097-8192",
    "8193-16384",
    "16385-32768",
    "32769+",
];
const DURATIONS: [&str; 9] = [
    "", "0-1m", "1-10m", "10m-1h", "1-4h", "4-12h", "12-24h", "1-3d", "3d+",
];
const DURATION_EDGES: [u32; 7] = [60, 600, 3600, 4 * 3600, 12 * 3600, 86_400, 3 * 86_400];

/// Something that each attempt has, as a code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Name(Col),
    Size,
    Nodes,
    Gpus,
    Runtime,
    Wait,
    Backfilled,
}

/// The fields whose values are fixed ranges of an attempt's numbers.
const BUCKETED: [(&str, Field); 6] = [
    ("size", Field::Size),
    ("nodes", Field::Nodes),
    ("gpus", Field::Gpus),
    ("runtime", Field::Runtime),
    ("wait", Field::Wait),
    ("backfilled", Field::Backfilled),
];

impl Field {
    /// Each with its name: the text fields that are declared as dimensions, and then the others.
    fn all() -> impl Iterator<Item = (&'static str, Self)> {
        let texts = Col::BY_ID
            .into_iter()
            .filter_map(|col| TEXT_FIELDS.get(col as usize))
            .filter(|field| field.is_dimension);
        texts
            .map(|field| (field.name, Self::Name(field.col)))
            .chain(BUCKETED)
    }

    fn named(name: &str) -> Option<Self> {
        let name = if name == "queue" { "partition" } else { name };
        Self::all().find_map(|(known, field)| (known == name).then_some(field))
    }

    /// Its values in order, if they are fixed.
    pub fn buckets(self) -> Option<&'static [&'static str]> {
        match self {
            Self::Name(_) => None,
            Self::Size | Self::Nodes | Self::Gpus => Some(&SIZES),
            Self::Runtime | Self::Wait => Some(&DURATIONS),
            Self::Backfilled => Some(&["", "no", "yes"]),
        }
    }

    pub fn codes<'a>(
        self,
        c: &'a mut Cursor,
        out: &'a mut [u32; VECTOR],
    ) -> Result<&'a [u32; VECTOR]> {
        // A float's exponent is a logarithm that vectorizes on every CPU.
        let size = |count: u32| {
            let bits = (((2 * count.min(1 << 16)) as i32 - 1) as f32).to_bits() >> 23;
            if count == 0 { 1 } else { bits - 125 }
        };
        let duration = |seconds: u32| {
            1 + DURATION_EDGES
                .iter()
                .map(|&edge| u32::from(seconds >= edge))
                .sum::<u32>()
        };
        let when = |known: bool, code: u32| if known { code } else { 0 };
        match self {
            Self::Name(col) => return Ok(c.columns([col])?[0]),
            Self::Size => c.map([Col::Cpus], out, |[cpus]| when(cpus > 0, size(cpus))),
            Self::Nodes => c.map([Col::Nodes], out, |[nodes]| when(nodes > 0, size(nodes))),
            Self::Gpus => c.map([Col::MilliGpus], out, |[gpus]| {
                when(gpus > 0, size(gpus.saturating_add(998) / 1000))
            }),
            Self::Runtime => c.map([Col::Wait, Col::Run], out, |[wait, run]| {
                when(wait > 0, duration(run))
            }),
            Self::Wait => c.map([Col::Wait, Col::Flags], out, |[wait, flags]| {
                when(
                    (wait > 0) & (flags & flag::NO_SUBMIT == 0),
                    duration(wait.wrapping_sub(1)),
                )
            }),
            Self::Backfilled => c.map([Col::Flags], out, |[flags]| {
                when(
                    flags & flag::BACKFILL_KNOWN != 0,
                    1 + u32::from(flags & flag::BACKFILLED != 0),
                )
            }),
        }?;
        Ok(out)
    }
}

#[derive(Clone, Copy, Debug)]
enum Rename<'a> {
    Level(&'a Level),
    Application(&'a Application),
}

/// A dimension that is not a time.
#[derive(Clone, Copy, Debug)]
pub struct Attribute<'a> {
    pub field: Field,
    rename: Option<Rename<'a>>,
}

impl Attribute<'_> {
    pub fn is(&self, col: Col) -> bool {
        self.field == Field::Name(col) && self.rename.is_none()
    }

    pub fn buckets(&self) -> Option<&'static [&'static str]> {
        self.field.buckets().filter(|_| self.rename.is_none())
    }

    /// Whether its values say who ran a job, or which job it was.
    pub fn is_personal(&self) -> bool {
        matches!(self.field, Field::Name(col) if TEXT_FIELDS[col as usize].privacy == Privacy::Personal)
    }

    /// The periods at whose ends its meaning changes.
    pub fn periods(&self) -> Vec<Period> {
        match self.rename {
            Some(Rename::Level(level)) => level
                .places
                .values()
                .flatten()
                .map(|place| place.period)
                .collect(),
            _ => Vec::new(),
        }
    }

    /// The value for each of a block's codes, at that time.
    pub fn labels(&self, reader: &Reader, time: i64) -> Result<Labels> {
        let own = match self.field {
            Field::Name(col) => Labels {
                first: String::new(),
                names: reader.names(col as usize)?,
            },
            field => field.buckets().into_iter().flatten().copied().collect(),
        };
        Ok(match self.rename {
            None => own,
            Some(Rename::Level(level)) => own
                .iter()
                .map(|name| level.place(name, &reader.block.cluster, time))
                .collect(),
            Some(Rename::Application(application)) => {
                own.iter().map(|name| application.name(name)).collect()
            }
        })
    }
}

/// Unlike in a dictionary, code 0 may have a name.
pub struct Labels {
    first: String,
    names: Names,
}

impl<'a> FromIterator<&'a str> for Labels {
    fn from_iter<I: IntoIterator<Item = &'a str>>(labels: I) -> Self {
        let mut labels = labels.into_iter();
        let mut all = Self {
            first: labels.next().unwrap_or_default().into(),
            names: Names::default(),
        };
        for label in labels {
            all.names.push(label);
        }
        all
    }
}

impl Labels {
    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn get(&self, code: u32) -> &str {
        if code == 0 {
            &self.first
        } else {
            self.names.get(code)
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len() as u32).map(|code| self.get(code))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Dimension<'a> {
    Attribute(Attribute<'a>),
    Time(Unit),
}

impl<'a> Dimension<'a> {
    /// Fails with the nearest valid name.
    pub fn named(name: &str, site: &'a Site) -> Result<Self> {
        if let Some(unit) = Unit::named(name) {
            return Ok(Self::Time(unit));
        }
        let (field, rename) = match site.levels.iter().find(|level| level.name == name) {
            Some(level) => (&*level.field, Some(Rename::Level(level))),
            None if name == "application" => {
                let application = &site.application;
                (
                    &*application.field,
                    application
                        .has_patterns()
                        .then_some(Rename::Application(application)),
                )
            }
            None => (name, None),
        };
        let field = Field::named(field)
            .ok_or_else(|| unknown("dimension", field, dimensions(site).into_iter()))?;
        Ok(Self::Attribute(Attribute { field, rename }))
    }
}

/// The names of all of a site's dimensions.
pub fn dimensions(site: &Site) -> Vec<&str> {
    let mut names: Vec<&str> = Field::all()
        .map(|(name, _)| name)
        .chain(["application"])
        .collect();
    for name in site
        .levels
        .iter()
        .map(|level| &*level.name)
        .chain(Unit::ALL.map(Unit::name))
    {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

/// Whether a hierarchy or the application can be taken from the field of that name.
pub fn is_field(name: &str) -> bool {
    Field::named(name).is_some()
}

pub fn unknown<'a>(kind: &str, name: &str, valid: impl Iterator<Item = &'a str>) -> Error {
    let typed: String = name.to_lowercase().chars().take(64).collect();
    let likeness =
        |valid: &&str| strsim::jaro_winkler(&typed, valid) + strsim::sorensen_dice(&typed, valid);
    let nearest = valid
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .unwrap_or_default();
    Error::Invalid(format!(
        "there is no {kind} {name:?}; did you mean {nearest:?}?"
    ))
}
