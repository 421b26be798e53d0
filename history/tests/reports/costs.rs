//! Price lists that are ambiguous, or that leave usage out.

use fastrand::Rng;
use spulse_history::{Access, Attempt, Period, Query, Report, Result, describe_ties, site::Price};

use crate::{Fixture, job, query};

const HOUR: i64 = 3600;

/// A price for a CPU-hour, with its partition, QOS and GPU type.
fn price([partition, qos, gpu_type]: [&str; 3], cpu_hour: f64) -> Price {
    Price {
        period: Period::ALL,
        cluster: String::new(),
        partition: partition.into(),
        qos: qos.into(),
        gpu_type: gpu_type.into(),
        cpu_hour,
        gpu_hour: 0.0,
        node_hour: 0.0,
        mem_gb_hour: 0.0,
        billing_hour: 0.0,
    }
}

/// One CPU-hour in the partition `cpu`, and two on an h100 in `gpu`.
fn cluster(prices: Vec<Price>) -> Fixture {
    let mut fixture = Fixture::with(&[
        Attempt {
            partition: "cpu",
            ..job(1, 0, 0, HOUR)
        },
        Attempt {
            partition: "gpu",
            gpu_type: "h100",
            state: "NODE_FAIL",
            ..job(2, 0, 0, 2 * HOUR)
        },
    ]);
    fixture.site.prices = prices;
    fixture
}

fn report(fixture: &Fixture, access: Access, query: &Query) -> Result<Report> {
    fixture.view(&access, |history| history.report(query))
}

#[test]
fn prices_that_tie_give_no_cost_until_a_third_settles_it() {
    let mut fixture = cluster(vec![
        price(["", "", ""], 1.0),
        price(["gpu", "", ""], 2.0),
        price(["", "", "h100"], 5.0),
    ]);
    let refusal = |access| {
        report(&fixture, access, &query("", "cost"))
            .unwrap_err()
            .to_string()
    };
    assert!(
        refusal(Access::Everything)
            .contains(r#"number 2 (partition = "gpu") ties with number 3 (gpu_type = "h100")"#)
    );
    assert!(refusal(Access::Totals).contains("number 2 ties with number 3"));
    assert_eq!(fixture.report("", "cpu_hours"), ["3"]);

    fixture.site.prices.push(price(["gpu", "", "h100"], 10.0));
    assert_eq!(fixture.report("", "cost"), ["21"]);
    fixture.site.prices[3].period.to = HOUR;
    assert!(
        describe_ties(&fixture.site.prices, true).is_some(),
        "they tie again once it ends"
    );
}

/// A list is refused exactly if, for some job and time, reversing the list would change the price.
#[test]
fn the_order_of_a_list_never_decides_a_cost() {
    let names = ["", "a", "b", "unlisted"];
    let every_job: Vec<Attempt> = (0..64)
        .map(|id| Attempt {
            partition: names[id % 4],
            qos: names[id / 4 % 4],
            gpu_type: names[id / 16],
            ..job(id as u64 + 1, 0, 0, 3 * HOUR)
        })
        .collect();
    let mut fixture = Fixture::with(&every_job);
    let mut refused = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let prices: Vec<Price> = (0..rng.usize(2..6))
            .map(|_| Price {
                period: Period {
                    from: rng.i64(0..2) * HOUR,
                    to: rng.i64(2..4) * HOUR,
                },
                ..price(
                    [(); 3].map(|()| ["", "", "a", "b"][rng.usize(..4)]),
                    rng.u8(1..4).into(),
                )
            })
            .collect();
        let is_ambiguous = every_job
            .iter()
            .any(|job| (0..3).any(|hour| best_rates_differ(&prices, job, hour * HOUR)));
        assert_eq!(
            describe_ties(&prices, true).is_some(),
            is_ambiguous,
            "seed {seed}"
        );
        if is_ambiguous {
            refused += 1;
            continue;
        }
        fixture.site.prices = prices;
        let costs = fixture.report("partition,qos,gpu_type,hour", "cost");
        fixture.site.prices.reverse();
        assert_eq!(
            fixture.report("partition,qos,gpu_type,hour", "cost"),
            costs,
            "seed {seed}"
        );
    }
    assert!((30..270).contains(&refused), "{refused} lists were refused");
}

fn best_rates_differ(prices: &[Price], job: &Attempt, time: i64) -> bool {
    let mut matching = Vec::new();
    for price in prices
        .iter()
        .filter(|price| (price.period.from..price.period.to).contains(&time))
    {
        let pairs = [
            (&price.partition, job.partition),
            (&price.qos, job.qos),
            (&price.gpu_type, job.gpu_type),
        ];
        let given: Vec<_> = pairs
            .into_iter()
            .filter(|(condition, _)| !condition.is_empty())
            .collect();
        if given.iter().all(|(condition, value)| condition == value) {
            matching.push(((given.len(), price.period.from), price.cpu_hour));
        }
    }
    let best = matching.iter().map(|(rank, _)| *rank).max();
    matching.retain(|(rank, _)| Some(*rank) == best);
    matching.iter().any(|(_, rate)| *rate != matching[0].1)
}

#[test]
fn a_cost_says_what_it_leaves_out() {
    let mut fixture = cluster(vec![
        price(["cpu", "", ""], 3.0),
        price(["gpus", "", ""], 5.0),
    ]);
    let top = Query {
        top: 1,
        ..query("partition", "cost")
    };
    let answer = report(&fixture, Access::Everything, &top).unwrap();
    assert_eq!(
        (answer.rows[0].unpriced_cpu_hours, answer.unpriced_cpu_hours),
        (0.0, 2.0)
    );
    assert!(
        answer.notes[0]
            .contains(r#"number 2 applies to no job, because none has partition "gpus""#)
    );
    let for_visitor = report(&fixture, Access::Totals, &top).unwrap();
    assert!(!for_visitor.notes[0].contains("gpus"));
    assert_eq!(
        fixture.report("partition", "cost,unpriced_cpu_hours"),
        ["cpu 3 0", "gpu - 2"]
    );

    // What the site does not charge for needs no price.
    fixture.site.uncharged_states = vec!["nf".into()];
    assert_eq!(fixture.report("", "cost,unpriced_cpu_hours"), ["3 0"]);
}

#[test]
fn a_price_for_what_no_record_has_gives_no_cost_of_zero() {
    let by_billing = Price {
        billing_hour: 1.0,
        ..price(["", "", ""], 0.0)
    };
    assert_eq!(
        cluster(vec![by_billing]).report("", "cost,unpriced_cpu_hours"),
        ["- 3"]
    );
    let free = price(["", "", ""], 0.0);
    assert_eq!(
        cluster(vec![free]).report("", "cost,unpriced_cpu_hours"),
        ["0 0"]
    );
}
