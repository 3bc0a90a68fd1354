//! Looks for a secret in text, in each form in which a program is likely to print it.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

/// Fails if `text` holds one of the `secrets`: as it is, as a list of bytes, or within a longer value in base64.
#[track_caller]
pub fn assert_undisclosed(text: &str, secrets: &[&str]) {
    for secret in secrets {
        for form in forms(secret) {
            let line = text.lines().find(|line| line.contains(&form)).unwrap_or_default();
            assert!(line.is_empty(), "{secret} is disclosed as {form} in: {line:.2000}");
        }
    }
}

fn forms(secret: &str) -> Vec<String> {
    let bytes = secret.as_bytes();
    assert!(bytes.len() >= 8, "{secret} is so short that it could be found by chance");
    // Base64 encodes groups of three bytes, and the secret may begin at any place in a group.
    let base64 = (0..3).map(|skipped| {
        let (groups, _) = bytes[skipped..].as_chunks::<3>();
        BASE64_STANDARD_NO_PAD.encode(groups.as_flattened())
    });
    let list = format!("{bytes:?}").replace(['[', ']'], "");
    base64.chain([list, secret.to_owned()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_wherever_it_lies_in_an_encoded_value() {
        let is_found = |text: &str| forms("password").iter().any(|form| text.contains(form));
        for login in ["password", "a:password", "me:password", "you:password!"] {
            assert!(is_found(login) && is_found(&BASE64_STANDARD_NO_PAD.encode(login)), "{login}");
            assert!(is_found(&format!("{:?}", login.as_bytes())), "{login}");
        }
        assert!(!is_found(&BASE64_STANDARD_NO_PAD.encode("me:passport")));
    }
}
