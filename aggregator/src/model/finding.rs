//! What `spulse doctor` says, whether it finds it on its own host or through the daemon.

use spulse_proto::v1::Finding;

/// Heartbeats take some time to arrive, and a few seconds change no report.
pub const CLOCK_TOLERANCE_MS: i64 = 5_000;
pub const CLOCK_FIX: &str = "keep every host on the same time with chrony or another NTP client";

pub fn ok(check: &str, detail: impl Into<String>) -> Finding {
    Finding {
        level: "ok".into(),
        check: check.into(),
        detail: detail.into(),
        fix: String::new(),
    }
}

/// Spulse works, but not fully or not for long.
pub fn warning(check: &str, detail: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding {
        level: "warning".into(),
        fix: fix.into(),
        ..ok(check, detail)
    }
}

pub fn error(check: &str, detail: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding {
        level: "error".into(),
        fix: fix.into(),
        ..ok(check, detail)
    }
}

/// For a folder whose writer stops at `floor_mib`.
pub fn disk(place: &str, free_mib: u64, floor_mib: u64) -> Finding {
    let detail = format!("{free_mib} MiB are free for {place}");
    let fix = format!("free some space there: nothing is written below {floor_mib} MiB");
    match free_mib {
        free if free < floor_mib => error("disk", detail, fix),
        free if free / 2 < floor_mib => warning("disk", detail, fix),
        _ => ok("disk", detail),
    }
}
