//! Kubernetes quantities in canonical form, so that `1024Mi` and `1Gi` mean the same.

const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const NANO: u128 = 1_000_000_000;

/// `None` when `text` is not a quantity. The family of suffix is kept, as Kubernetes keeps it.
pub fn canonical(text: &str) -> Option<String> {
    let text = text.trim();
    let sign = if text.starts_with('-') { "-" } else { "" };
    let text = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (number, suffix) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let mut scale = 9 - i32::try_from(fraction.len()).ok()?;

    let binary = BINARY.iter().position(|known| *known == suffix).filter(|power| *power > 0);
    let decimal = DECIMAL.iter().position(|known| *known == suffix);
    match (binary, decimal) {
        (Some(power), _) => digits = digits.checked_mul(1 << (10 * power))?,
        (_, Some(step)) => scale += 3 * i32::try_from(step).ok()? - 9,
        _ => scale = scale.checked_add(suffix.strip_prefix(['e', 'E'])?.parse().ok()?)?,
    }
    let factor = 10_u128.checked_pow(scale.unsigned_abs())?;
    let nanos = if scale < 0 { digits.div_ceil(factor) } else { digits.checked_mul(factor)? };

    if nanos == 0 {
        return Some("0".to_owned());
    }
    if binary.is_some() && nanos.is_multiple_of(NANO) && nanos / NANO >= 1024 {
        let (value, step) = reduce(nanos / NANO, 1024, BINARY.len());
        return Some(format!("{sign}{value}{}", BINARY[step]));
    }
    let (value, step) = reduce(nanos, 1000, DECIMAL.len());
    if binary.is_none() && decimal.is_none() && !DECIMAL[step].is_empty() {
        return Some(format!("{sign}{value}e{}", 3 * i32::try_from(step).ok()? - 9));
    }
    Some(format!("{sign}{value}{}", DECIMAL[step]))
}

fn reduce(mut value: u128, base: u128, steps: usize) -> (u128, usize) {
    let mut step = 0;
    while value.is_multiple_of(base) && step + 1 < steps {
        value /= base;
        step += 1;
    }
    (value, step)
}

#[cfg(test)]
mod tests {
    use super::canonical;

    #[test]
    fn equal_amounts_read_alike() {
        for (text, expected) in [
            ("1024Mi", "1Gi"),
            ("1.5Gi", "1536Mi"),
            ("0.5Ki", "512"),
            ("0.5G", "500M"),
            ("8192", "8192"),
            ("10000", "10k"),
            ("0.1", "100m"),
            ("-1", "-1"),
            ("0Gi", "0"),
            ("10e2", "1e3"),
            ("1E", "1E"),
        ] {
            assert_eq!(canonical(text).as_deref(), Some(expected), "{text}");
        }
        for text in ["", "Gi", "1GB", "1.2.3", "1e999999", "1 Gi"] {
            assert_eq!(canonical(text), None, "{text}");
        }
    }
}
