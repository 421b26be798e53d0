//! Numbers, sizes and durations as schedulers write them.

/// Why a record is rejected.
pub type Reason = String;

/// Reads a field, or says which value of which field is not what it should be.
#[inline]
pub fn need<T>(
    name: &str,
    text: &str,
    what: &str,
    read: impl FnOnce(&str) -> Option<T>,
) -> Result<T, Reason> {
    read(text).ok_or_else(|| bad(name, text, what))
}

#[cold]
pub fn bad(name: &str, text: &str, what: &str) -> Reason {
    format!("{name} is {}, which is not {what}", quoted(text))
}

/// The start of some text from a file, safe to print.
pub fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(60).collect();
    format!(
        "{shown:?}{}",
        if shown.len() < text.len() { "…" } else { "" }
    )
}

#[inline]
pub fn split_once(text: &str, separator: u8) -> Option<(&str, &str)> {
    let at = text.bytes().position(|byte| byte == separator)?;
    Some((&text[..at], &text[at + 1..]))
}

/// What comes before the separator, or all of the text.
#[inline]
pub fn before(text: &str, separator: u8) -> &str {
    split_once(text, separator).map_or(text, |(head, _)| head)
}

/// The `key=value` items of a list.
pub fn pairs(text: &str, separator: u8) -> impl Iterator<Item = (&str, &str)> {
    let mut rest = Some(text);
    let items = std::iter::from_fn(move || {
        let text = rest?;
        let split = split_once(text, separator);
        rest = split.map(|(_, rest)| rest);
        Some(split.map_or(text, |(item, _)| item))
    });
    items.filter_map(|item| split_once(item, b'='))
}

#[inline]
pub fn digits<T: TryFrom<u64>>(text: impl AsRef<[u8]>) -> Option<T> {
    let text = text.as_ref();
    if text.is_empty() || text.len() > 19 {
        return None;
    }
    let mut value = 0;
    for byte in text {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        value = value * 10 + u64::from(digit);
    }
    value.try_into().ok()
}

/// A whole number, also as a spreadsheet writes it. `1.000` is not one: it may mean a thousand.
#[inline]
pub fn whole<T: TryFrom<u64>>(text: &str) -> Option<T> {
    digits(text).or_else(|| digits(text.strip_suffix(".0").or(text.strip_suffix(".00"))?))
}

#[inline]
pub fn decimal(text: &str) -> Option<f64> {
    match digits::<u64>(text) {
        Some(value) => Some(value as f64),
        None => text.parse().ok().filter(|value: &f64| value.is_finite()),
    }
}

/// A number with a binary unit, as in `1.50K` or `24216kb`. Without a unit it counts in `unit`.
#[inline]
pub fn scaled(text: &str, unit: u64) -> Option<u64> {
    let (text, unit) = text
        .strip_suffix(['b', 'B'])
        .map_or((text, unit), |number| (number, 1));
    let last = text.as_bytes().last()?;
    let (number, unit) = match b"KMGTP"
        .iter()
        .position(|&prefix| prefix == last.to_ascii_uppercase())
    {
        Some(power) => (&text[..text.len() - 1], 1 << (10 * (power + 1))),
        None => (text, unit),
    };
    let value = decimal(number)? * unit as f64;
    (0.0..1e19).contains(&value).then_some((value + 0.5) as u64)
}

pub const MIB: u64 = 1 << 20;

/// A size in MiB. Without a unit it counts in `unit` bytes.
#[inline]
pub fn mebibytes(text: &str, unit: u64) -> Option<u64> {
    scaled(text, unit).map(|bytes| (bytes + MIB / 2) / MIB)
}

/// A count of CPUs or nodes, which sacct may shorten to `1.50K`.
#[inline]
pub fn count(text: &str) -> Option<u32> {
    whole(text).or_else(|| {
        scaled(text, 1)
            .filter(|_| text.ends_with(['K', 'M']))?
            .try_into()
            .ok()
    })
}

/// `[D-]HH:MM:SS`, `MM:SS.mmm` or plain seconds, in milliseconds.
#[inline]
pub fn milliseconds(text: &str) -> Option<u64> {
    let (mut days, mut total, mut part, mut length, mut colons) = (0, 0, 0_u64, 0, 0);
    let mut fraction = 0;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'0'..=b'9' if length < 10 => {
                (part, length) = (part * 10 + u64::from(byte - b'0'), length + 1)
            }
            b'-' if length > 0 && length == at => (days, part, length) = (part, 0, 0),
            b':' if length > 0 && colons < 2 => {
                (total, part, length, colons) = ((total + part) * 60, 0, 0, colons + 1)
            }
            b'.' if length > 0 => {
                let decimals = &text[at + 1..];
                let kept = decimals.len().min(3);
                digits::<u64>(decimals)?;
                fraction = digits::<u64>(&decimals[..kept])? * 10_u64.pow(3 - kept as u32);
                break;
            }
            _ => return None,
        }
    }
    (length > 0 && (days == 0 || colons == 2))
        .then(|| (days * 86_400 + total + part) * 1000 + fraction)
}

#[inline]
pub fn seconds(text: &str) -> Option<u32> {
    (milliseconds(text)? / 1000).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for (text, expected) in [
            ("10-13:27:06", Some(912_426_000)),
            ("00:15.057", Some(15_057)),
            ("00:15.1", Some(15_100)),
            ("200:00:00", Some(720_000_000)),
            ("253", Some(253_000)),
            ("1-02", None),
            ("1:2:3:4", None),
            ("-5", None),
            ("", None),
            ("99999999999999999999", None),
        ] {
            assert_eq!(milliseconds(text), expected, "{text}");
        }
    }

    #[test]
    fn units() {
        assert_eq!(count("1.50K"), Some(1536));
        assert_eq!(count("12.0"), Some(12));
        assert_eq!(count("1.000"), None);
        assert_eq!(mebibytes("62.50G", MIB), Some(64_000));
        assert_eq!(mebibytes("4224531456b", MIB), Some(4029));
        assert_eq!(mebibytes("2048kb", 1), Some(2));
        assert_eq!(scaled("NaN", 1), None);
    }
}
