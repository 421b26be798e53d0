//! Whether a node has the features that a job's `--constraint` asks for.

/// Evaluates a constraint from left to right, as Slurm does. With counts (`a*2`), any node may be among the rest.
pub(super) fn has_features(constraint: &str, features: &[String]) -> bool {
    if constraint.contains('*') {
        return true;
    }
    // What is known so far, and whether the next term is joined to it by "and".
    let (mut outer, mut known) = (Vec::new(), (true, true));
    let join =
        |(so_far, and): (bool, bool), term: bool| if and { so_far && term } else { so_far || term };
    const SIGNS: [char; 7] = ['&', ',', '|', '(', ')', '[', ']'];
    for piece in constraint.split_inclusive(SIGNS) {
        let name = piece.trim_end_matches(SIGNS).trim();
        if !name.is_empty() {
            let has = features
                .iter()
                .any(|own| own == name.trim_start_matches('!'));
            known.0 = join(known, has != name.starts_with('!'));
        }
        match piece.chars().last() {
            Some('(' | '[') => outer.push(std::mem::replace(&mut known, (true, true))),
            Some(')' | ']') => known.0 = join(outer.pop().unwrap_or((true, true)), known.0),
            sign => known.1 = sign != Some('|'),
        }
    }
    known.0
}

#[cfg(test)]
mod tests {
    #[test]
    fn constraints_read_from_left_to_right() {
        let has = |constraint| super::has_features(constraint, &["a".into(), "b".into()]);
        for constraint in [
            "a",
            "a&b",
            "a,b",
            "x|b",
            "x&y|a",
            "a&(x|b)",
            "(x&a)|(a&b)",
            "[x|a]",
            "[x*2&y*1]",
            "!x&a",
        ] {
            assert!(has(constraint), "{constraint}");
        }
        for constraint in [
            "x",
            "a&x",
            "x|y",
            "a|x&y",
            "x&(a|b)",
            "(a|b)&(x|y)",
            "[x|y]",
            "!a",
            "ab",
        ] {
            assert!(!has(constraint), "{constraint}");
        }
    }
}
