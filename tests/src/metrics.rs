//! A scrape in Prometheus's text format, parsed without the product's own code.

use std::collections::BTreeMap;

/// Labels that a series must have. It may have others too.
pub type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

#[derive(Clone, Debug)]
pub struct Metrics {
    pub samples: Vec<Sample>,
    /// Each family's declared type.
    pub types: BTreeMap<String, String>,
}

impl Metrics {
    pub fn parse(text: &str) -> Self {
        let types = text
            .lines()
            .filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
        let samples = text
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        let parse = |line| sample(line).unwrap_or_else(|| panic!("not a sample: {line}"));
        Self {
            types: types
                .map(|(name, kind)| (name.into(), kind.into()))
                .collect(),
            samples: samples.map(parse).collect(),
        }
    }

    pub fn select(&self, name: &str, labels: Labels) -> Vec<&Sample> {
        let has = |sample: &Sample| {
            labels
                .iter()
                .all(|&(key, value)| sample.labels.get(key).is_some_and(|v| v == value))
        };
        self.samples
            .iter()
            .filter(|sample| sample.name == name && has(sample))
            .collect()
    }

    /// The sum of the matching series; 0 if there are none.
    pub fn sum(&self, name: &str, labels: Labels) -> f64 {
        self.select(name, labels)
            .iter()
            .fold(0.0, |sum, sample| sum + sample.value)
    }

    /// The value of the one matching series, if there is one.
    #[track_caller]
    pub fn get(&self, name: &str, labels: Labels) -> Option<f64> {
        let found = self.select(name, labels);
        assert!(found.len() <= 1, "several series match: {found:?}");
        found.first().map(|sample| sample.value)
    }

    /// Panics if a counter or histogram is lower than in an earlier scrape, or has gone.
    #[track_caller]
    pub fn assert_no_counter_fell_since(&self, earlier: &Self) {
        let now: BTreeMap<_, _> = self
            .samples
            .iter()
            .map(|s| ((&s.name, &s.labels), s.value))
            .collect();
        // The process's own counters rightly start again with it.
        for before in earlier
            .counters()
            .filter(|sample| !sample.name.starts_with("process_"))
        {
            let after = now.get(&(&before.name, &before.labels));
            assert!(after >= Some(&before.value), "{before:?} fell to {after:?}");
        }
    }

    /// The series of counters and histograms.
    pub fn counters(&self) -> impl Iterator<Item = &Sample> {
        self.samples.iter().filter(|sample| {
            let family = || self.types.get(sample.name.rsplit_once('_')?.0);
            let kind = self.types.get(&sample.name).or_else(family);
            kind.is_some_and(|kind| kind == "counter" || kind == "histogram")
        })
    }
}

fn sample(line: &str) -> Option<Sample> {
    let (series, value) = line.rsplit_once(' ')?;
    let (name, mut rest) = series.split_once('{').unwrap_or((series, "}"));
    let mut labels = BTreeMap::new();
    while rest != "}" {
        let (key, quoted) = rest.split_once("=\"")?;
        let (mut chars, mut text) = (quoted.chars(), String::new());
        loop {
            text.push(match chars.next()? {
                '"' => break,
                '\\' => chars
                    .next()
                    .map(|escaped| if escaped == 'n' { '\n' } else { escaped })?,
                plain => plain,
            });
        }
        labels.insert(key.to_owned(), text);
        rest = chars.as_str().trim_start_matches(',');
    }
    Some(Sample {
        name: name.into(),
        labels,
        value: value.parse().ok()?,
    })
}
