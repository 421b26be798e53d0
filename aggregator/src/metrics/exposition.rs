//! Prometheus's text format, version 0.0.4.
//!
//! It is written directly because a large cluster has over 100,000 series, most of which share their labels with
//! others. Here those are escaped once, as [`Labels`], and then only copied.

use std::fmt::Write;

use super::Scrape;
use crate::{
    live::{HISTOGRAM_BOUNDS, Histogram},
    model::words::printable_lines,
};

const BYTES_PER_NODE: usize = 1300;

pub(super) struct Exposition<'a> {
    pub scrapes: &'a [Scrape],
    text: String,
    /// What was declared, for the manual.
    pub families: Vec<Family>,
    topic: &'static str,
}

#[cfg_attr(
    not(test),
    expect(dead_code, reason = "the test of the manual reads it")
)]
pub(super) struct Family {
    pub topic: &'static str,
    pub name: String,
    pub kind: &'static str,
    pub labels: &'static [&'static str],
    pub help: String,
}

/// Writes the series of one family and cluster.
pub(super) struct Series<'a> {
    text: &'a mut String,
    /// The name and the `cluster` label.
    start: String,
    labels: &'static [&'static str],
    /// The positions of the labels whose values the viewer must not learn.
    secret_labels: Vec<usize>,
    /// The cluster's place among the scrapes.
    pub index: usize,
}

/// Label names and values, ready to be copied.
pub(super) struct Labels(String);

pub(super) trait Value: Copy {
    fn write(self, text: &mut String);
}

impl<'a> Exposition<'a> {
    pub fn new(scrapes: &'a [Scrape]) -> Self {
        // Growing to ten megabytes would copy them twice. Room that stays unused is never touched.
        let room = scrapes
            .iter()
            .map(|scrape| scrape.sight.state.nodes.len() * BYTES_PER_NODE)
            .sum();
        Exposition {
            scrapes,
            text: String::with_capacity(room),
            families: Vec::new(),
            topic: "",
        }
    }

    pub fn finish(self) -> String {
        self.text
    }

    /// Names the manual's section for the families that follow.
    pub fn topic(&mut self, topic: &'static str) {
        self.topic = topic;
    }

    pub fn gauge(
        &mut self,
        name: &str,
        labels: &'static [&str],
        help: &str,
        series: impl Fn(&'a Scrape, &mut Series),
    ) {
        self.family("gauge", name, labels, help, series);
    }

    pub fn counter(
        &mut self,
        name: &str,
        labels: &'static [&str],
        help: &str,
        series: impl Fn(&'a Scrape, &mut Series),
    ) {
        self.family("counter", name, labels, help, series);
    }

    pub fn family(
        &mut self,
        kind: &'static str,
        name: &str,
        labels: &'static [&str],
        help: &str,
        series: impl Fn(&'a Scrape, &mut Series),
    ) {
        self.declare(kind, name, labels, help);
        for (index, scrape) in self.scrapes.iter().enumerate() {
            let mut start = format!("{name}{{cluster=\"");
            escape(&scrape.sight.name, &mut start);
            start.push('"');
            let secret_labels = (0..labels.len())
                .filter(|&position| scrape.hides(labels[position]))
                .collect();
            series(
                scrape,
                &mut Series {
                    text: &mut self.text,
                    start,
                    labels,
                    secret_labels,
                    index,
                },
            );
        }
    }

    /// A family of one series that belongs to no cluster.
    pub fn single(
        &mut self,
        kind: &'static str,
        name: &str,
        help: &str,
        value: Option<impl Value>,
    ) {
        self.declare(kind, name, &[], help);
        if let Some(value) = value {
            self.text.extend([name, " "]);
            value.write(&mut self.text);
            self.text.push('\n');
        }
    }

    fn declare(&mut self, kind: &'static str, name: &str, labels: &'static [&str], help: &str) {
        self.text.extend([
            "# HELP ",
            name,
            " ",
            help,
            "\n# TYPE ",
            name,
            " ",
            kind,
            "\n",
        ]);
        self.families.push(Family {
            topic: self.topic,
            name: name.into(),
            kind,
            labels,
            help: help.into(),
        });
    }
}

impl Series<'_> {
    /// `values` are those of the family's labels, in order.
    pub fn put(&mut self, values: &[&str], value: impl Value) {
        if self.is_secret(values) {
            return;
        }
        self.text.push_str(&self.start);
        write_labels(self.labels, values, self.text);
        self.end(value);
    }

    pub fn put_shared(&mut self, labels: &Labels, value: impl Value) {
        self.text.push_str(&self.start);
        self.text.push_str(&labels.0);
        self.end(value);
    }

    pub fn put_histogram(&mut self, values: &[&str], histogram: &Histogram) {
        if self.is_secret(values) {
            return;
        }
        let labels = Labels::new(self.labels, values).0;
        let (name, cluster) = self
            .start
            .split_at(self.start.find('{').unwrap_or_default());
        let bounds = HISTOGRAM_BOUNDS
            .iter()
            .map(u64::to_string)
            .chain(["+Inf".to_owned()]);
        let mut count = 0;
        for (index, bound) in bounds.enumerate() {
            count += histogram.counts.get(index).copied().unwrap_or_default();
            let _ = writeln!(
                self.text,
                "{name}_bucket{cluster}{labels},le=\"{bound}\"}} {count}"
            );
        }
        let _ = writeln!(self.text, "{name}_sum{cluster}{labels}}} {}", histogram.sum);
        let _ = writeln!(self.text, "{name}_count{cluster}{labels}}} {count}");
    }

    /// A series that would give a secret name away is left out. A family keeps its total by summing under "" instead.
    fn is_secret(&self, values: &[&str]) -> bool {
        self.secret_labels
            .iter()
            .any(|&position| !values[position].is_empty())
    }

    fn end(&mut self, value: impl Value) {
        self.text.push_str("} ");
        value.write(self.text);
        self.text.push('\n');
    }
}

impl Labels {
    pub fn new(names: &[&str], values: &[&str]) -> Self {
        let mut text = String::with_capacity(64);
        write_labels(names, values, &mut text);
        Labels(text)
    }
}

fn write_labels(names: &[&str], values: &[&str], text: &mut String) {
    debug_assert_eq!(names.len(), values.len());
    for (name, value) in names.iter().zip(values) {
        text.push(',');
        text.push_str(name);
        text.push_str("=\"");
        escape(value, text);
        text.push('"');
    }
}

fn escape(value: &str, text: &mut String) {
    if value
        .bytes()
        .any(|byte| matches!(byte, b'\\' | b'"' | ..b' ' | 0x7f..))
    {
        // The format has no escape for other control characters, so they are spelt out.
        text.push_str(
            &printable_lines(value)
                .replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('\n', "\\n"),
        );
    } else {
        text.push_str(value);
    }
}

macro_rules! whole_values {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn write(self, text: &mut String) {
                text.push_str(itoa::Buffer::new().format(self));
            }
        }
    )*};
}
whole_values!(u32, u64, i64);

impl Value for bool {
    fn write(self, text: &mut String) {
        u32::from(self).write(text);
    }
}

impl Value for f64 {
    fn write(self, text: &mut String) {
        let _ = if self == f64::INFINITY {
            write!(text, "+Inf")
        } else {
            write!(text, "{self}")
        };
    }
}
