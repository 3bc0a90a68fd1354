//! The syntax of the names in a catalog.

/// Names are limited because messages and graphs repeat each one many times.
const MAX_NAME_BYTES: usize = 1024;

/// `what` describes the name in the error message.
pub(crate) fn check_length(what: impl std::fmt::Display, name: &str) -> Result<(), String> {
    if name.len() > MAX_NAME_BYTES {
        return Err(format!(
            "{what} is longer than the limit of {MAX_NAME_BYTES} bytes: shorten it"
        ));
    }
    Ok(())
}

fn is_lower_alphanumeric(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

/// Whether the name is a DNS label in lower case.
pub(crate) fn is_package_name(name: &str) -> bool {
    name.len() <= 63 && is_host_label(name) && !name.contains(|c: char| c.is_ascii_uppercase())
}

pub(super) fn is_schema_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn is_host_label(label: &str) -> bool {
    !label.is_empty()
        && !label.starts_with('-')
        && !label.ends_with('-')
        && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

/// Whether the text has the form `[host[:port]/]path[:tag][@algorithm:hex]`.
pub(crate) fn is_image(reference: &str) -> bool {
    let (rest, digest) =
        reference.split_once('@').map_or((reference, None), |(rest, digest)| (rest, Some(digest)));
    let (name, tag) = match rest.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
        _ => (rest, None),
    };
    let path = match name.split_once('/') {
        Some((host, path)) if is_host(host) => path,
        _ => name,
    };
    path.len() <= 255
        && path.split('/').all(is_path_component)
        && tag.is_none_or(is_tag)
        && digest.is_none_or(is_digest)
}

fn is_host(authority: &str) -> bool {
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => authority,
    };
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_host_label),
    }
}

fn is_path_component(component: &str) -> bool {
    component.starts_with(is_lower_alphanumeric)
        && component.ends_with(is_lower_alphanumeric)
        && component
            .split(is_lower_alphanumeric)
            .all(|gap| matches!(gap, "." | "_" | "__") || gap.chars().all(|c| c == '-'))
}

fn is_tag(tag: &str) -> bool {
    (1..=128).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn is_digest(digest: &str) -> bool {
    digest.split_once(':').is_some_and(|(algorithm, hex)| {
        matches!((algorithm, hex.len()), ("sha256", 64) | ("sha384", 96) | ("sha512", 128))
            && hex.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn image_references() {
        let digest = format!("a.io/b:v1@sha256:{}", "0".repeat(64));
        for good in [
            "etcd",
            "a/b__c--d.e:V_1",
            "localhost:5000/a",
            "[::1]:5000/a:1",
            "Registry.example/a",
            &digest,
        ] {
            assert!(is_image(good), "{good}");
        }
        for bad in [
            "",
            "a.io/B",
            "a.io/b:",
            "a b",
            "a.io//b",
            "a.io/b@sha256:00",
            "https://a.io/b",
            "a.io/b..c",
        ] {
            assert!(!is_image(bad), "{bad}");
        }
    }
}
