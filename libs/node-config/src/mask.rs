//! Hides credentials in text that is about to be shown.

pub(crate) const MASK: &str = "<masked>";
const SENSITIVE: [&str; 9] =
    ["password", "passwd", "passphrase", "secret", "token", "auth", "credential", "key", "psk"];

/// Masks the passwords of URLs, private keys, and the values of settings whose names suggest a secret.
pub(crate) fn mask(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut in_key = false;
    // The indentation of a sensitive name whose value is on the lines below it.
    let mut block = None;
    for line in text.lines() {
        let indent = line.len() - line.trim_start().len();
        let opens = line.contains("-----BEGIN") && line.contains("PRIVATE KEY");
        let item = line[indent..].starts_with("- ");
        block = block
            .filter(|name| indent > *name || indent == *name && item || line.trim().is_empty());
        if in_key || opens || block.is_some() {
            in_key = (in_key || opens) && !line.contains("-----END");
            out.extend([&line[..indent], MASK]);
        } else {
            let line = mask_user_info(line);
            if let Some(at) = sensitive_value(&line) {
                // A block, a list or a folded scalar goes on below.
                block = Some(indent);
                let value = line[at..].trim();
                let gap = if line[at..].starts_with(' ') { " " } else { "" };
                out.extend([&line[..at], gap, if value.is_empty() { "" } else { MASK }]);
            } else {
                out.push_str(&line);
            }
        }
        out.push('\n');
    }
    out
}

/// Where the value starts in `name: value`, `name=value` or `name value`, if the name is a sensitive one.
fn sensitive_value(line: &str) -> Option<usize> {
    let lower = line.to_ascii_lowercase();
    let in_name = |c: char| c.is_ascii_alphanumeric() || "-_\"'\\".contains(c);
    let after = |(at, word): (usize, &str)| {
        let rest = lower[at + word.len()..].trim_start_matches(in_name);
        let value = rest.trim_start().strip_prefix([':', '=']);
        let value = value.or_else(|| {
            Some(rest).filter(|rest| word.starts_with("pass") && rest.starts_with(' '))
        })?;
        Some(line.len() - value.len())
    };
    SENSITIVE.iter().filter_map(|word| lower.match_indices(word).take(64).find_map(after)).min()
}

/// Masks the credentials in `user:password@host` and `scheme://token@host`, but not `image:tag@sha256:digest`.
fn mask_user_info(line: &str) -> String {
    let word = |word: &str| {
        let Some((before, host)) =
            word.rsplit_once('@').filter(|(_, host)| !host.starts_with("sha256:"))
        else {
            return word.to_owned();
        };
        let start = before.find("://").map(|at| at + 3);
        match before[start.unwrap_or(0)..].find(':').map(|at| start.unwrap_or(0) + at + 1).or(start)
        {
            Some(at) => format!("{}{MASK}@{host}", &before[..at]),
            None => word.to_owned(),
        }
    };
    line.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::mask;

    #[test]
    fn credentials_are_hidden_and_the_rest_stays() {
        for text in [
            "HTTPS_PROXY=http://joe:hunter2@proxy:3128/",
            "- --proxy-addr=joe:hunter2@proxy:3128",
            "url https://hunter2@git.example.com/x",
            "{\"auths\":{\"r.example.com\":{\"auth\":\"hunter2\"}}}",
            "passwordHash: hunter2",
            "API_TOKEN = hunter2",
            "machine m login joe password hunter2",
            "secret: |\n  hunter2\nnext: 1",
            "secret: |+\n  a\n\n  hunter2\nnext: 1",
            "passwords:\n- hunter2\nnext: 1",
            "-----BEGIN EC PRIVATE KEY-----\nhunter2\n-----END EC PRIVATE KEY-----\nnext",
        ] {
            let masked = mask(text);
            assert!(!masked.contains("hunter2"), "{masked}");
            assert_eq!(masked.contains("next"), text.contains("next"), "{masked}");
        }
        let plain =
            "image: r.example.com:5000/haproxy:3@sha256:abc\nmaxPods: 500\nmail joe@example.com\n";
        assert_eq!(mask(plain), plain);
    }
}
