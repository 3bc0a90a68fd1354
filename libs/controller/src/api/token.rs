//! Checks that a kubeconfig's token is a valid header value, because kube panics on one that is not.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, ensure};
use secrecy::{ExposeSecret, SecretString};
use towline_documents::read_text;

const MAX_FILE_BYTES: usize = 1 << 20;

/// Trims the token, which may mean reading its file, and refuses one that still cannot be sent.
/// Call it before making a kube client. No error quotes the token.
pub fn prepare_token(config: &mut kube::Config) -> anyhow::Result<()> {
    let user = &mut config.auth_info;
    let file = user.token_file.as_ref().and_then(|path| Some((path, File::open(path).ok()?)));
    if let Some((path, file)) = file {
        // The file overrides an inline token.
        user.token =
            mended_token(file).with_context(|| format!("cannot use the token file {path}"))?;
    } else if let Some(token) = &mut user.token {
        *token = trim(token.expose_secret())?.into();
    }
    let provided = user.auth_provider.iter_mut().flat_map(|provider| &mut provider.config);
    for (_, token) in provided.filter(|(key, _)| key.ends_with("-token")) {
        *token = trim(token)?.to_owned();
    }
    Ok(())
}

/// The token of a file, unless the file holds exactly that. kube then rereads the file, and sends its bytes as they are.
fn mended_token(file: File) -> anyhow::Result<Option<SecretString>> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "it is larger than 1 MiB");
    let text = read_text(bytes.as_slice(), MAX_FILE_BYTES)?;
    let token = trim(&text)?;
    Ok((token.as_bytes() != bytes).then(|| token.into()))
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
    use std::fs;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_file_may_be_saved_by_windows_and_only_a_clean_one_is_reread() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let utf16 = "\u{feff}hunter2\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for (bytes, inline) in [
            (b"hunter2".to_vec(), None),
            ("\u{feff}hunter2".into(), Some("hunter2")),
            (utf16, Some("hunter2")),
        ] {
            fs::write(&file, bytes).unwrap();
            let mut config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
            config.auth_info = serde_json::from_value(json!({"tokenFile": file.path()})).unwrap();
            prepare_token(&mut config).unwrap();
            assert_eq!(config.auth_info.token.as_ref().map(ExposeSecret::expose_secret), inline);
        }
    }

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
