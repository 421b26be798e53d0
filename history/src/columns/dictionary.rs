//! Names as small numbers.

use std::{hash::BuildHasher, hint::black_box};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};

/// Names by code. Code 0 is always the empty name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct Names {
    text: String,
    ends: Vec<u32>,
}

/// The layout of a dictionary in a block, which never changes: all names as one text, and then the length of each.
///
/// Lengths are smaller than offsets, and compress better.
#[derive(Serialize, Deserialize)]
struct Stored(String, Vec<u32>);

impl Names {
    pub fn len(&self) -> usize {
        self.ends.len() + 1
    }

    #[inline]
    pub fn get(&self, code: u32) -> &str {
        match code as usize {
            0 => {
                // glibc's memcmp takes a hundred times longer on an empty string in a page that is not mapped in.
                // A literal "" points nowhere, and any other literal's page is mapped only once it has been read.
                let text = black_box(" ");
                black_box(text.as_bytes()[0]);
                &text[..0]
            }
            1 => &self.text[..self.ends[0] as usize],
            code => &self.text[self.ends[code - 2] as usize..self.ends[code - 1] as usize],
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len() as u32).map(|code| self.get(code))
    }

    pub fn push(&mut self, name: &str) -> u32 {
        self.text.push_str(name);
        self.ends.push(self.text.len() as u32);
        self.ends.len() as u32
    }
}

impl From<Names> for Stored {
    fn from(names: Names) -> Self {
        let mut before = 0;
        Self(
            names.text,
            names
                .ends
                .into_iter()
                .map(|end| end - std::mem::replace(&mut before, end))
                .collect(),
        )
    }
}

impl TryFrom<Stored> for Names {
    type Error = &'static str;

    fn try_from(Stored(text, mut ends): Stored) -> Result<Self, Self::Error> {
        let mut end = 0u32;
        for length in &mut ends {
            end = end
                .checked_add(*length)
                .filter(|&end| text.is_char_boundary(end as usize))
                .ok_or("bad length")?;
            *length = end;
        }
        Ok(Self { text, ends })
    }
}

/// Names by code, and codes by name.
#[derive(Clone, Debug, Default)]
pub struct Dictionary {
    names: Names,
    codes: HashTable<u32>,
    hasher: RandomState,
    last: u32,
}

impl Dictionary {
    #[inline]
    pub fn intern(&mut self, name: &str) -> u32 {
        if name.is_empty() {
            return 0;
        }
        // Neighbouring jobs are often alike.
        if self.names.get(self.last) != name {
            let Self {
                names,
                codes,
                hasher,
                ..
            } = self;
            let hash = hasher.hash_one(name);
            self.last = codes
                .find(hash, |&code| names.get(code) == name)
                .copied()
                .unwrap_or_else(|| {
                    let code = names.push(name);
                    codes.insert_unique(hash, code, |&code| hasher.hash_one(names.get(code)));
                    code
                });
        }
        self.last
    }

    /// The code here of each of those names.
    pub fn adopt(&mut self, names: &Names) -> Vec<u32> {
        names.iter().map(|name| self.intern(name)).collect()
    }
}

impl std::ops::Deref for Dictionary {
    type Target = Names;

    fn deref(&self) -> &Names {
        &self.names
    }
}
