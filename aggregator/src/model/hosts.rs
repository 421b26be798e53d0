//! Slurm's host lists. They are matched without being expanded, so `c[1-999999999]` costs nothing.

use std::str::FromStr;

/// Names such as `c[01-16,20],login1` or `gpu-*`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostList {
    names: foldhash::HashSet<String>,
    patterns: Vec<Vec<Part>>,
}

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(String),
    /// First, last, and the width that zeros pad to.
    Numbers(Vec<(u64, u64, usize)>),
    Anything,
}

/// Each `*` or bracket multiplies the ways in which a name can match.
const MAX_PARTS: usize = 9;
/// Each is compared with every node.
const MAX_RANGES: usize = 10_000;

impl HostList {
    /// One list of several. Commas within brackets are safe, however the text was split at commas.
    pub fn of(lists: &[String]) -> Result<Self, String> {
        let list: Self = lists.join(",").parse()?;
        let cost = |part: &Part| {
            if let Part::Numbers(ranges) = part {
                ranges.len()
            } else {
                1
            }
        };
        match list.patterns.iter().flatten().map(cost).sum() {
            0..=MAX_RANGES => Ok(list),
            _ => Err(format!("a host list holds at most {MAX_RANGES} ranges")),
        }
    }

    /// A list that Slurm wrote. If it cannot be read, it names no node.
    pub fn lenient(text: &str) -> Self {
        text.parse().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.patterns.is_empty()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.names.contains(name) || self.patterns.iter().any(|parts| matches(parts, name))
    }

    /// The names one by one, in no fixed order. A list can be vast, so take only as many as are needed.
    /// A pattern with `*` has none.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let expanded = self.patterns.iter().flat_map(|parts| expand(parts));
        self.names.iter().cloned().chain(expanded)
    }

    /// As a filter, which lets everything through when empty.
    pub fn admits(&self, name: &str) -> bool {
        self.is_empty() || self.contains(name)
    }
}

fn expand(parts: &[Part]) -> Box<dyn Iterator<Item = String> + '_> {
    let Some((part, rest)) = parts.split_first() else {
        return Box::new(std::iter::once(String::new()));
    };
    let starting_with = move |start: String| expand(rest).map(move |end| format!("{start}{end}"));
    match part {
        Part::Text(text) => Box::new(starting_with(text.clone())),
        Part::Anything => Box::new(std::iter::empty()),
        Part::Numbers(ranges) => {
            let numbers = ranges.iter().flat_map(|&(first, last, width)| {
                (first..=last).map(move |number| format!("{number:0width$}"))
            });
            Box::new(numbers.flat_map(starting_with))
        }
    }
}

fn matches(parts: &[Part], name: &str) -> bool {
    let Some((part, rest)) = parts.split_first() else {
        return name.is_empty();
    };
    match part {
        Part::Text(text) => name
            .strip_prefix(text.as_str())
            .is_some_and(|name| matches(rest, name)),
        Part::Anything => {
            (0..=name.len()).any(|skip| name.get(skip..).is_some_and(|name| matches(rest, name)))
        }
        Part::Numbers(ranges) => {
            (1..=name.bytes().take_while(u8::is_ascii_digit).count()).any(|digits| {
                let Ok(number) = name[..digits].parse::<u64>() else {
                    return false;
                };
                let unpadded = number.checked_ilog10().unwrap_or(0) as usize + 1;
                matches(rest, &name[digits..])
                    && (ranges.iter()).any(|&(first, last, width)| {
                        (first..=last).contains(&number) && digits == width.max(unpadded)
                    })
            })
        }
    }
}

impl FromStr for HostList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong =
            || format!("{text:?} is not a host list; write it like c1,c[01-16,20] or gpu-*");
        let (mut list, mut inside) = (HostList::default(), false);
        let separates = |c: char| {
            inside = c == '[' || inside && c != ']';
            !inside && (c == ',' || c.is_whitespace())
        };
        for item in text.split(separates).filter(|item| !item.is_empty()) {
            if item.contains(['[', ']', '*']) {
                list.patterns.push(pattern(item).ok_or_else(wrong)?);
            } else {
                list.names.insert(item.into());
            }
        }
        Ok(list)
    }
}

fn pattern(mut item: &str) -> Option<Vec<Part>> {
    let mut parts = Vec::new();
    while !item.is_empty() {
        let part;
        (part, item) = if let Some(rest) = item.strip_prefix('*') {
            (Part::Anything, rest)
        } else if let Some(rest) = item.strip_prefix('[') {
            let (ranges, rest) = rest.split_once(']')?;
            (
                Part::Numbers(ranges.split(',').map(range).collect::<Option<_>>()?),
                rest,
            )
        } else {
            let (text, rest) = item.split_at(item.find(['[', '*']).unwrap_or(item.len()));
            (
                Part::Text(Some(text).filter(|text| !text.contains(']'))?.into()),
                rest,
            )
        };
        parts.push(part);
    }
    Some(parts).filter(|parts| parts.len() <= MAX_PARTS)
}

fn range(text: &str) -> Option<(u64, u64, usize)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some((first.parse().ok()?, last.parse().ok()?, first.len()))
        .filter(|(first, last, _)| first <= last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_what_slurm_would_expand_to() {
        let list: HostList = "c[08-11,7],login, r[1-2]n[9-10]-ib,gpu-*,big[1-999999999999]"
            .parse()
            .unwrap();
        for name in [
            "c08",
            "c11",
            "c7",
            "login",
            "r2n10-ib",
            "r1n9-ib",
            "gpu-",
            "gpu-a3",
            "big123456789",
        ] {
            assert!(list.contains(name), "{name}");
        }
        for name in [
            "c8", "c07", "c011", "c12", "c", "login1", "r3n9-ib", "r1n09-ib", "r1n9", "gpu",
            "big0", "",
        ] {
            assert!(!list.contains(name), "{name}");
        }
    }

    #[test]
    fn gives_its_names_one_by_one() {
        let list = HostList::lenient("login,r[1-2]c[09-10]-ib,big[1-999999999999]");
        let names: Vec<_> = list.names().take(6).collect();
        let expected = "login r1c09-ib r1c10-ib r2c09-ib r2c10-ib big1";
        assert_eq!(names.join(" "), expected);
    }

    #[test]
    fn refuses_what_is_no_list() {
        for text in [
            "c[1-",
            "c1]",
            "c[]",
            "c[4-1]",
            "c[a-b]",
            "c[1,,2]",
            "c[[1]]",
            "*a*a*a*a*a*b",
        ] {
            assert!(
                text.parse::<HostList>()
                    .unwrap_err()
                    .contains("not a host list"),
                "{text}"
            );
        }
    }
}
