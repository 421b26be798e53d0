//! Slurm's text forms of resource counts.

use spulse_proto::ingest::Gres;

/// What a TRES string says of the resources that every cluster tracks.
#[derive(Debug, Default, PartialEq)]
pub struct Tres {
    pub cpus: u32,
    pub memory_mib: u64,
    pub nodes: u32,
    pub billing: u64,
}

impl Tres {
    /// Reads both the controller's form, `1=4,2=2048`, and the public one, `cpu=4,mem=2G`.
    pub fn parse(text: &[u8]) -> Self {
        let mut tres = Self::default();
        for (key, value) in str::from_utf8(text)
            .unwrap_or("")
            .split(',')
            .filter_map(|item| item.split_once('='))
        {
            match key {
                "1" | "cpu" => tres.cpus = value.parse().unwrap_or(0),
                "2" => {
                    tres.memory_mib = value
                        .parse()
                        .ok()
                        .filter(|&mib| mib < super::NO_VAL64)
                        .unwrap_or(0)
                }
                "mem" => tres.memory_mib = count(value).unwrap_or(0) >> 20,
                "4" | "node" => tres.nodes = value.parse().unwrap_or(0),
                "5" | "billing" => tres.billing = count(value).unwrap_or(0),
                _ => {}
            }
        }
        tres
    }
}

/// Reads a list such as `gres:gpu:a100:2`, `gres/gpu=2,cpu=4` or `gpu:p100:6(S:0,1),shard:8`.
pub fn gres_list(text: &[u8]) -> Vec<Gres> {
    let text = String::from_utf8_lossy(text);
    let outside_brackets: String = text
        .split('(')
        .map(|part| part.split_once(')').map_or(part, |(_, rest)| rest))
        .collect();
    outside_brackets.split(',').filter_map(gres).collect()
}

fn gres(item: &str) -> Option<Gres> {
    let spec = match item.strip_prefix("gres:").or(item.strip_prefix("gres/")) {
        Some(spec) => spec,
        // Another kind of TRES, such as cpu=4 or license/matlab:1.
        None if item.contains(['=', '/']) || item.starts_with("cpu:") => return None,
        None => item,
    };
    let mut parts: Vec<_> = spec
        .split([':', '='])
        .filter(|part| !matches!(*part, "" | "no_consume"))
        .collect();
    let given = parts
        .last()
        .filter(|_| parts.len() > 1)
        .and_then(|last| count(last));
    parts.truncate(parts.len() - usize::from(given.is_some()));
    Some(Gres {
        name: (*parts.first()?).to_owned(),
        r#type: parts.get(1).copied().unwrap_or("").to_owned(),
        count: given.unwrap_or(1),
    })
}

/// A number with an optional binary suffix.
fn count(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let power = ["", "K", "M", "G", "T", "P"]
        .iter()
        .position(|known| known.eq_ignore_ascii_case(unit))?;
    Some((number.parse::<f64>().ok()? * (1u64 << (10 * power)) as f64) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_tres_agree() {
        let expected = Tres {
            cpus: 4,
            memory_mib: 1536,
            nodes: 2,
            billing: 7,
        };
        assert_eq!(
            Tres::parse(b"1=4,2=1536,3=18446744073709551614,4=2,5=7,1001=1"),
            expected
        );
        assert_eq!(
            Tres::parse(b"cpu=4,mem=1.50G,node=2,billing=7,gres/gpu=1"),
            expected
        );
    }

    #[test]
    fn reads_gres_in_every_releases_form() {
        for (text, expected) in [
            ("", ""),
            ("gres:gpu", "gpu//1"),
            ("gres:gpu:a100", "gpu/a100/1"),
            ("gres/gpu:a100:2,gres/shard:3", "gpu/a100/2 shard//3"),
            ("cpu=4,gres/gpu:1g.5gb=2", "gpu/1g.5gb/2"),
            ("cpu:4,gres/gpu:1g.5gb", "gpu/1g.5gb/1"),
            ("gpu:p100:6(S:0,1),gpu:rtx:2(S:0)", "gpu/p100/6 gpu/rtx/2"),
            (
                "gpu:(null):1(IDX:0),bandwidth:lustre:no_consume:4K",
                "gpu//1 bandwidth/lustre/4096",
            ),
        ] {
            let found: Vec<_> = gres_list(text.as_bytes())
                .iter()
                .map(|g| format!("{}/{}/{}", g.name, g.r#type, g.count))
                .collect();
            assert_eq!(found.join(" "), expected, "{text}");
        }
    }
}
