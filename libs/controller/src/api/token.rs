//! Checks that a kubeconfig's token is a valid header value, because kube panics on one that is not.

use std::fs;

use anyhow::{Context, ensure};
use secrecy::ExposeSecret;

/// Trims the token, which may mean reading its file, and refuses one that still cannot be sent.
/// Call it before making a kube client. No error quotes the token.
pub fn prepare_token(config: &mut kube::Config) -> anyhow::Result<()> {
    let user = &mut config.auth_info;
    let file =
        user.token_file.as_ref().and_then(|path| Some((path, fs::read_to_string(path).ok()?)));
    if let Some((path, text)) = file {
        let token = trim(&text).with_context(|| format!("cannot use the token file {path}"))?;
        // The file overrides an inline token. kube rereads the file, but does not trim it.
        user.token = (token != text).then(|| token.into());
    } else if let Some(token) = &mut user.token {
        *token = trim(token.expose_secret())?.into();
    }
    let provided = user.auth_provider.iter_mut().flat_map(|provider| &mut provider.config);
    for (_, token) in provided.filter(|(key, _)| key.ends_with("-token")) {
        *token = trim(token)?.to_owned();
    }
    Ok(())
}

fn trim(token: &str) -> anyhow::Result<&str> {
    let token = token.trim();
    ensure!(
        !token.contains(char::is_control),
        "the token has a line break or another control character inside it; write it on one line"
    );
    Ok(token)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_from_any_source_is_trimmed_or_refused_and_never_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (token, is_sound) in [
            ("hunter2\n", true),
            (" hunter2\r\n", true),
            ("hunter2\nmore\n", false),
            ("hunter2\u{7f}", false),
        ] {
            fs::write(&file, token).unwrap();
            let provider = json!({"name": "oidc", "config": {"id-token": token}});
            for (user, pointer) in [
                (json!({"token": token}), "/token"),
                (json!({"token": "older", "tokenFile": file.path()}), "/token"),
                (json!({"auth-provider": provider}), "/auth-provider/config/id-token"),
            ] {
                let mut config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
                config.auth_info = serde_json::from_value(user).unwrap();
                if is_sound {
                    prepare_token(&mut config).unwrap();
                    assert_eq!(json!(config.auth_info).pointer(pointer).unwrap(), "hunter2");
                } else {
                    let message = format!("{:#}", crate::connect(&config).err().unwrap());
                    assert!(
                        message.contains("control character") && !message.contains("hunter2"),
                        "{message}"
                    );
                }
            }
        }
    }
}
