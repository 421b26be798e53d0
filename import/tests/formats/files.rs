//! Files as they really arrive.

use std::{collections::BTreeSet, fs, io::Write, path::Path};

use super::*;

fn sample() -> String {
    iso(
        "JobID|User|Submit|Start|End|ExitCode|AllocTRES|JobName\n1|zoë|@0|@10|@70|0:0|cpu=4,node=1|a;b\n\
         1.0||@10|@10|@70|0:0|cpu=4,node=1|step\n2|bob|@0|@10|@70|1:0|cpu=2,node=1|say \"hi\"\n",
    )
}

fn as_csv(separator: char, quote_all: bool) -> String {
    let field = |text: &str| match quote_all || text.contains([separator, '"']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text.to_owned(),
    };
    sample()
        .lines()
        .map(|line| {
            line.split('|')
                .map(field)
                .collect::<Vec<_>>()
                .join(&separator.to_string())
                + "\r\n"
        })
        .collect()
}

#[test]
fn a_saved_copy_gives_the_same_jobs() {
    let text = sample();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(text.as_bytes()).unwrap();
    let copies: [(&str, Vec<u8>); 15] = [
        ("gzip, joined", gzip.finish().unwrap().repeat(2)),
        (
            "BOM and CRLF",
            format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        ),
        (
            "UTF-16",
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
        ),
        ("CR", text.replace('\n', "\r").into()),
        ("commas", as_csv(',', false).into()),
        ("semicolons", as_csv(';', false).into()),
        ("tabs", as_csv('\t', false).into()),
        ("all quoted", as_csv('|', true).into()),
        (
            "title and empty rows",
            format!("Usage, March;;;\n;;;\n{};;;;;;;\n", as_csv(';', false)).into(),
        ),
        (
            "one cell a line",
            text.lines()
                .flat_map(|line| format!("\"{}\"\n", line.replace('"', "\"\"")).into_bytes())
                .collect(),
        ),
        (
            "split at commas",
            text.replacen('\n', ",,\n", 1).replace("b\n", "b,\n").into(),
        ),
        (
            "joined to another export",
            (iso("JobID|Submit|Start|End|NCPUS\n") + "\u{feff}" + &text).into(),
        ),
        ("spaces for T", text.replace("01T", "01 ").into()),
        ("ids as numbers", text.replace("1.0|", "1|").into()),
        (
            "exit codes as times",
            text.replace("|1:0|", "|01:00:00|").into(),
        ),
    ];
    let expected = clean(&text).attempts();
    assert_eq!(expected.len(), 2);
    for (name, copy) in copies {
        assert_eq!(clean(copy).attempts(), expected, "{name}");
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    let dates = import(sample().replace("2026-03-01T", "01/03/2026 "));
    assert_eq!(dates.attempts(), []);
    assert!(
        dates.tally.rejects[0]
            .reason
            .contains("Submit is \"01/03/2026 00:00:00\"")
    );
    let ids = import(sample().replace("\n2|", "\n2.345|"));
    assert!(ids.tally.rejects[0].reason.contains("JobID is \"2.345\""));
    assert_refused(b"PK\x03\x04\x14\x00", "save it as CSV");
    assert_refused(
        "\x1b[31mDear colleague\n",
        r#"line 1 is "\u{1b}[31mDear colleague""#,
    );
    assert_eq!(clean("").tally.format, None);
}

#[test]
fn a_name_that_is_not_utf8_and_an_endless_line_cost_no_other_job() {
    let text = [
        sample().as_bytes(),
        &vec![b'x'; 9 << 20],
        iso("\n3|u|@0|@0|@1|0:0|cpu=1|").as_bytes(),
        b"caf\xe9\n",
    ]
    .concat();
    let imported = import(text);
    assert_eq!(
        imported.each(|a| a.name),
        ["a;b", "say \"hi\"", "caf\u{fffd}"]
    );
    assert_eq!(imported.rejected_lines(), [5]);
}

/// Other projects' logs are not ours to ship. Whoever has them keeps them beside the checkout.
#[test]
fn public_samples_give_their_known_totals() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/samples");
    let Ok(expected) = fs::read_to_string(folder.join("expected.tsv")) else {
        // The test runner hides eprintln.
        return writeln!(
            std::io::stderr(),
            "NOT RUN: no public samples in {}",
            folder.display()
        )
        .unwrap();
    };
    for row in expected.lines().skip(1) {
        let row: Vec<_> = row.split('\t').collect();
        let imported = clean(fs::read(folder.join(row[0])).unwrap());
        let started = imported
            .attempts()
            .iter()
            .filter(|a| a.start_time.is_some())
            .count();
        let users = BTreeSet::from_iter(imported.each(|a| a.user)).len();
        assert_eq!(
            [
                started.to_string(),
                imported.cpu_seconds().to_string(),
                users.to_string()
            ],
            row[1..4],
            "{}",
            row[0]
        );
    }
}

#[test]
fn what_ends_in_the_future_is_rejected() {
    for log in [
        "JobID|Submit|Start|End|State|NCPUS\n1|@0|@0|@172800|FAILED|1\n1|@9|@9|@172801|FAILED|1\n",
        "NodeName|TimeStart|TimeEnd|State|TRES\nn|@0|@9|DOWN|cpu=4\nn|@9|@999999|DOWN|cpu=4\n",
        "; MaxProcs: 4\n1 @0 0 9 4 -1 -1 4 -1 -1 1 3 2 9 1 -1 -1 -1\n2 @0 0 999999 4 -1 -1 4 -1 -1 1 3 2 9 1 -1 -1 -1\n",
        "\n03/01/2026 00:00:00;S;1.s;ctime=@0 start=@0\n03/01/2062 00:00:00;Q;2.s;queue=q\n",
    ] {
        let imported =
            import_with(Options { now: T0, ..utc() }, &[epochs(log).as_bytes()]).unwrap();
        assert_eq!(imported.rejected_lines(), [3], "{log}");
        assert!(
            imported
                .attempts()
                .iter()
                .all(|a| a.end_time <= T0 + 172_800 && !a.followed),
            "{log}"
        );
        assert!(
            imported
                .intervals
                .iter()
                .all(|interval| interval.end_time == T0 + 9),
            "{log}"
        );
    }
}
