//! `make bench`: each topic measures Spulse beside its rivals and prints Markdown tables.
//!
//! Arguments are topics (all of them by default) and a scale, where 1 is the published size.

mod controller;
mod history;
mod import;
mod ingest;
mod launch;
mod sender;
mod wide;

use std::process::ExitCode;

/// A topic takes the scale by which to multiply its sizes.
type Topic = fn(f64);

const TOPICS: &[(&str, Topic)] = &[
    ("controller", controller::run),
    ("history", history::run),
    ("import", import::run),
    ("ingest", ingest::run),
    ("launch", launch::run),
    ("tenfold", history::run_tenfold),
    ("wide", wide::run),
];

fn main() -> ExitCode {
    // Cargo passes --bench, and leaves it out when it only wants to see the program start.
    let (flags, words): (Vec<_>, Vec<_>) = std::env::args()
        .skip(1)
        .partition(|argument| argument.starts_with("--"));
    let (mut scale, mut chosen) = (1.0, Vec::new());
    for word in &words {
        match (
            word.parse::<f64>(),
            TOPICS.iter().find(|(name, _)| name == word),
        ) {
            (Ok(number), _) if number > 0.0 && number.is_finite() => scale = number,
            (_, Some(topic)) => chosen.push(*topic),
            _ => {
                let names: Vec<_> = TOPICS.iter().map(|(name, _)| *name).collect();
                eprintln!(
                    "{word} is neither a scale above 0 nor one of: {}",
                    names.join(", ")
                );
                return ExitCode::FAILURE;
            }
        }
    }
    if flags.iter().any(|flag| flag == "--bench") {
        println!("{}", spulse_tests::measure::machine());
        for (name, run) in if chosen.is_empty() { TOPICS } else { &chosen } {
            println!("\n## {name}");
            run(scale);
        }
    }
    ExitCode::SUCCESS
}
