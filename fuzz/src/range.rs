//! Versions and ranges. The input is a range on one line, then a version on each further line.

use std::cmp::Ordering;

use towline_catalog::{Range, Version};

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let input = crate::stretched_text(input)?;
    let mut lines = input.lines();
    let text = lines.next()?;
    let mut probes: Vec<Version> = lines.filter_map(version).collect();
    let bounds = text.split([' ', '<', '>', '=', '!']).take(8);
    probes.extend(bounds.filter_map(|bound| version(&bound.replace(".x", ".0"))));
    probes.truncate(12);
    probes.push(Version::new(1, 2, 3));

    let range = text.parse::<Range>();
    if text.len() > 16 * 1024 {
        assert!(range.is_err(), "the limit on length was not kept");
        return None;
    }
    for probe in &probes {
        if let Some(expected) = model(text, probe) {
            assert_eq!(range.as_ref().unwrap().contains(probe), expected, "{probe} in {text:?}");
        }
    }

    let range = range.ok().filter(|_| text.len() < 4096)?;
    let json = serde_json::to_string(&range).unwrap();
    assert_eq!(serde_json::from_str::<Range>(&json).unwrap(), range);
    let wider: Range = format!("1.2.3 || {}", text.replace(' ', "  ")).parse().unwrap();
    for probe in &probes {
        let expected = range.contains(probe) || *probe == Version::new(1, 2, 3);
        assert_eq!(wider.contains(probe), expected, "{probe} in {wider:?}");
    }
    Some(())
}

fn version(text: &str) -> Option<Version> {
    let lenient = Version::parse_lenient(text).ok();
    if text.parse::<Version>().is_ok() {
        assert_eq!(lenient.as_ref().unwrap().to_string(), text);
    }
    let lenient = lenient?;
    assert_eq!(lenient.to_string().parse::<Version>().unwrap(), lenient);
    Some(lenient)
}

/// Whether a plainly written range holds the version. It is `None` for OLM's oddities and other text.
fn model(text: &str, version: &Version) -> Option<bool> {
    let mut any = false;
    for alternative in text.split(" || ") {
        let mut all = true;
        for word in alternative.split(' ') {
            let (sign, bound) = word.split_at(word.find(|c: char| c.is_ascii_digit())?);
            let order = place(version, bound)?;
            all &= match sign {
                "<" => order.is_lt(),
                "<=" => order.is_le(),
                "" | "=" | "==" => order.is_eq(),
                "!" | "!=" if !bound.contains('x') => order.is_ne(),
                ">=" => order.is_ge(),
                ">" => order.is_gt(),
                _ => return None,
            };
        }
        any |= all;
    }
    Some(any)
}

/// Whether a version is below, within or above `1.2.3`, `1.2.x` or `1.x`.
fn place(version: &Version, bound: &str) -> Option<Ordering> {
    let ours = rank(version.numbers(), version.pre_release());
    let Some(start) = bound.strip_suffix(".x") else {
        let bound = semver::Version::parse(bound).ok().filter(|_| !bound.contains('x'))?;
        return Some(ours.cmp(&rank((bound.major, bound.minor, bound.patch), &bound.pre)));
    };
    let number =
        |text: &str| text.parse::<u32>().ok().filter(|n| n.to_string() == text).map(u64::from);
    let (first, beyond) = if let Some((major, minor)) = start.split_once('.') {
        ((number(major)?, number(minor)?, 0), (number(major)?, number(minor)? + 1, 0))
    } else {
        ((number(start)?, 0, 0), (number(start)? + 1, 0, 0))
    };
    Some(match (ours < rank(first, ""), ours < rank(beyond, "")) {
        (true, _) => Ordering::Less,
        (_, true) => Ordering::Equal,
        _ => Ordering::Greater,
    })
}

/// SemVer's precedence: a release follows its pre-releases, whose numbers go before their words.
fn rank(numbers: (u64, u64, u64), pre_release: &str) -> Rank<'_> {
    let parts = pre_release.split('.').map(|part| {
        let is_number = part.bytes().all(|byte| byte.is_ascii_digit());
        (if is_number { part.len() } else { usize::MAX }, part)
    });
    (numbers, pre_release.is_empty(), parts.collect())
}

type Rank<'a> = ((u64, u64, u64), bool, Vec<(usize, &'a str)>);
