//! HTML made from the API's answers, for the dashboard and for the report that is mailed. No I/O.
//!
//! maud escapes all text, so job names and reasons stay text. Charts are HTML and SVG: a page needs no script.

pub mod chart;
pub mod explore;
pub mod frame;
pub mod job;
pub mod lists;
pub mod node;
pub mod now;
pub mod parts;
pub mod scheduler;
mod url;
pub mod usage;

use jiff::{Timestamp, tz::TimeZone};
pub use url::Url;

/// What every page is drawn for.
pub struct Context {
    /// The page's own address. A report that is sent has none, and so no links.
    pub url: Option<Url>,
    pub zone: TimeZone,
    /// The moment shown.
    pub time: i64,
}

impl Context {
    /// Another page, for the same cluster and moment.
    pub fn link(&self, path: &str) -> Url {
        self.keeping(path, &["cluster", "at"])
    }

    /// Another page, with these of this one's parameters.
    pub fn keeping(&self, path: &str, names: &[&str]) -> Url {
        self.url
            .as_ref()
            .map_or_else(|| Url::new(path), |url| url.to(path, names))
    }

    pub fn param(&self, name: &str) -> &str {
        self.url.as_ref().map_or("", |url| url.get(name))
    }

    /// In the site's zone; empty for 0.
    pub fn format(&self, time: i64, format: &str) -> String {
        let time = Timestamp::from_second(time).ok().filter(|_| time != 0);
        time.map(|time| {
            time.to_zoned_datetime(self.zone.clone())
                .strftime(format)
                .to_string()
        })
        .unwrap_or_default()
    }

    pub fn when(&self, time: i64) -> String {
        self.format(time, "%Y-%m-%d %H:%M:%S")
    }
}

/// The zone that an answer names. With no name, it is the machine's.
pub fn zone(name: &str) -> TimeZone {
    TimeZone::get(name).unwrap_or_else(|_| TimeZone::system())
}
