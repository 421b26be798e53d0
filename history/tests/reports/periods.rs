//! Periods as people type them.

use jiff::tz::TimeZone;
use spulse_history::{Period, Unit};

use crate::at;

fn paris() -> TimeZone {
    TimeZone::get("Europe/Paris").unwrap()
}

fn between(from: &str, to: &str) -> spulse_history::Result<Period> {
    Period::between(from, to, &paris(), at("2026-04-15T10:00"))
}

#[test]
fn periods_are_read_and_have_one_before_them() {
    for (from, to, label, before) in [
        ("2026", "", "2026", "2025"),
        ("2026-q1", "", "2026-Q1", "2025-Q4"),
        ("2026-03", "", "2026-03", "2026-02"),
        ("2026-W01", "", "2026-W01", "2025-W52"),
        ("last-month", "", "2026-03", "2026-02"),
        ("Last Quarter", "", "2026-Q1", "2025-Q4"),
        ("yesterday", "", "2026-04-14", "2026-04-13"),
        ("2026-03-30", "2026-03-30", "2026-03-30", "2026-03-29"),
        (
            "2026-01",
            "2026-03",
            "2026-01-01 to 2026-03-01",
            "2025-11-01 to 2026-01-01",
        ),
        (
            "2026-03-05T14:00",
            "2026-03-05 15:00",
            "2026-03-05T14:00",
            "2026-03-05T13:00",
        ),
    ] {
        let period = between(from, to).unwrap();
        assert_eq!(
            [
                period.label(&paris()),
                period.previous(&paris()).label(&paris())
            ],
            [label, before]
        );
    }
    for (from, to, label) in [
        ("", "", "all history"),
        ("2026-03-05", "", "since 2026-03-05"),
        ("", "2026-03", "before 2026-03-01"),
        ("30d", "", "2026-03-16 12:00 to 2026-04-15 12:00"),
        ("@1772720000", "now", "2026-03-05 15:13 to 2026-04-15 12:00"),
    ] {
        assert_eq!(between(from, to).unwrap().label(&paris()), label);
    }
}

#[test]
fn nonsense_is_refused() {
    for text in [
        "2026-13",
        "2026-Q5",
        "2026-Q0",
        "2026-W60",
        "2026-02-30",
        "last-decade",
        "9999",
        "soon",
        "2026-é",
        "99999y",
    ] {
        assert!(
            between(text, "")
                .unwrap_err()
                .to_string()
                .contains("cannot read"),
            "{text}"
        );
    }
    assert!(
        between("2026-03", "2026-02")
            .unwrap_err()
            .to_string()
            .contains("empty")
    );
}

#[test]
fn each_label_reads_back_as_its_period_even_in_the_repeated_hour() {
    for time in (at("2026-10-24T20:00")..at("2026-10-25T05:00")).step_by(1700) {
        for unit in Unit::ALL {
            let read = Period::parse(&unit.label(time, &paris()), &paris(), 0).unwrap();
            assert_eq!(
                read.from,
                unit.around(time, &paris()).from,
                "{unit:?} at {time}"
            );
        }
    }
}

#[test]
fn a_time_of_day_takes_its_date_from_the_other_end() {
    let zone = paris();
    let moment = |text: &str| Period::parse(text, &zone, 0).unwrap().from;
    let now = moment("2026-03-05T16:06");
    for (from, to, expected) in [
        ("16:02", "16:30", "2026-03-05 16:02 to 2026-03-05 16:30"),
        (
            "16:02:00",
            "16:30:00",
            "2026-03-05 16:02 to 2026-03-05 16:30",
        ),
        ("9:00", "10:30", "2026-03-05 09:00 to 2026-03-05 10:30"),
        ("16:10", "16:30", "2026-03-04 16:10 to 2026-03-04 16:30"),
        ("23:00", "01:00", "2026-03-04 23:00 to 2026-03-05 01:00"),
        ("2h", "16:30", "2026-03-05 14:06 to 2026-03-05 16:30"),
        ("7d", "03:00", "2026-02-26 16:06 to 2026-03-05 03:00"),
        ("today", "18:00", "2026-03-05 to 2026-03-05 18:00"),
        (
            "2026-01-09T14:00",
            "16:30",
            "2026-01-09 14:00 to 2026-01-09 16:30",
        ),
        (
            "14:00",
            "2026-01-09T16:30",
            "2026-01-09 14:00 to 2026-01-09 16:30",
        ),
        ("16:30", "", "since 2026-03-04 16:30"),
        ("", "16:06", "before 2026-03-05 16:06"),
    ] {
        let period = Period::between(from, to, &zone, now).unwrap();
        assert_eq!(period.label(&zone), expected, "from {from:?} to {to:?}");
    }
    assert!(Period::parse("25:00", &zone, now).is_err());

    let after_clocks_went_back = moment("2026-10-25T04:00");
    let twice = Period::parse("02:30", &zone, after_clocks_went_back).unwrap();
    assert_eq!(twice.from, moment("2026-10-25T02:30+01:00"));
}
