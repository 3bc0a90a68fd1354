//! Reads one kubeconfig as kubectl does. kube's own reader has no limits, and quotes the file.

use std::io::Read;
use std::path::Path;

use anyhow::Context;
use kube::config::Kubeconfig;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use towline_documents::{Budget, Error, Limits, read_text};

/// Reads at most `mebibytes`. Relative paths start at `folder`. No error quotes the text, which holds credentials.
pub(crate) fn read(
    input: impl Read,
    mebibytes: usize,
    folder: &Path,
) -> anyhow::Result<Kubeconfig> {
    let text = read_text(input, mebibytes << 20)?;
    let budget = Budget::new(Limits::small(16 * mebibytes));
    let (mut documents, mut merged) = (budget.documents(text.as_bytes()), Kubeconfig::default());
    let explain = |error| match error {
        Error::Syntax { .. } => anyhow::Error::new(error).context("it is not a kubeconfig"),
        other => other.into(),
    };
    while let Some(document) = documents.read().map_err(explain)? {
        let parsed = document.parse_with(|value| fill_in("", value));
        if let Some(mut kubeconfig) = parsed.map_err(explain)? {
            normalise(&mut kubeconfig, folder);
            merged = merged.merge(kubeconfig).context("its documents disagree")?;
        }
    }
    Ok(merged)
}

/// To kubectl, a null field is an absent one, and no field is required until it is used.
/// `key` is the one under which `value`, or its list, stands.
fn fill_in(key: &str, value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| fill_in(key, item)),
        // An extension's content belongs to another program.
        Value::Object(fields) if key != "extension" => {
            fields.retain(|_, field| !field.is_null());
            let required: &[&str] = match key {
                "clusters" | "contexts" | "users" | "auth-provider" => &["name"],
                "context" => &["cluster"],
                "env" => &["value"],
                "extensions" => &["name", "extension"],
                _ => &[],
            };
            for &name in required {
                fields.entry(name).or_insert_with(|| "".into());
            }
            for (key, field) in fields {
                fill_in(key, field);
            }
        }
        _ => {}
    }
}

/// To kubectl, an empty field is an absent one, and base64 may be wrapped.
fn normalise(kubeconfig: &mut Kubeconfig, folder: &Path) {
    let text = |field: &mut Option<String>| drop(field.take_if(|text| text.is_empty()));
    let path = |field: &mut Option<String>| {
        text(field);
        *field = field.take().map(|path| folder.join(path).display().to_string());
    };
    let unwrapped = |data: &str| {
        Some(data.split_whitespace().collect::<String>()).filter(|joined| !joined.is_empty())
    };
    let data = |field: &mut Option<String>| *field = field.as_deref().and_then(unwrapped);

    [&mut kubeconfig.current_context, &mut kubeconfig.kind, &mut kubeconfig.api_version]
        .into_iter()
        .for_each(text);
    for context in kubeconfig.contexts.iter_mut().filter_map(|named| named.context.as_mut()) {
        [&mut context.namespace, &mut context.user].into_iter().for_each(text);
    }
    for cluster in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        [&mut cluster.server, &mut cluster.tls_server_name].into_iter().for_each(text);
        path(&mut cluster.certificate_authority);
        data(&mut cluster.certificate_authority_data);
    }
    for user in kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        [&mut user.username, &mut user.impersonate].into_iter().for_each(text);
        [&mut user.client_certificate, &mut user.client_key, &mut user.token_file]
            .into_iter()
            .for_each(path);
        data(&mut user.client_certificate_data);
        let key = user.client_key_data.as_ref().and_then(|key| unwrapped(key.expose_secret()));
        user.client_key_data = key.map(SecretString::from);
        user.token.take_if(|token| token.expose_secret().is_empty());
        // A command without a slash is looked for in PATH.
        let command = user.exec.as_mut().map(|exec| &mut exec.command);
        command
            .filter(|command| command.as_ref().is_some_and(|command| command.contains('/')))
            .into_iter()
            .for_each(path);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CLEAN: &str = "current-context: '4.10'
contexts: [{name: '4.10', context: {cluster: c, user: u}}]
clusters:
- name: c
  cluster:
    server: https://api.test
    certificate-authority-data: QUJDREVG
users:
- name: u
  user:
    token: hunter2
";

    fn value(bytes: impl AsRef<[u8]>) -> Result<Value, String> {
        let kubeconfig = read(bytes.as_ref(), 1, Path::new("/home/me"));
        kubeconfig.map(|kubeconfig| json!(kubeconfig)).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn what_kubectl_reads_the_same_is_the_same() {
        let clean = value(CLEAN).unwrap();
        assert_eq!(clean["users"][0]["user"]["token"], "hunter2");
        let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let cases: [Vec<u8>; 8] = [
            utf16,
            clean.to_string().into(),
            CLEAN.replace('\'', "").into(),
            CLEAN.replace("QUJDREVG", "|\n      QUJD\n      REVG").into(),
            CLEAN.replace("    token:", "    token: old\n    token:").into(),
            CLEAN
                .replace("    token:", "    client-key-data: ''\n    tokenFile: ''\n    token:")
                .into(),
            CLEAN.replace("user: u}", "user: u, namespace: ''}").into(),
            format!("---\n---\ncurrent-context: ''\nclusters: null\n---\n{CLEAN}---\n").into(),
        ];
        for bytes in cases {
            assert_eq!(value(&bytes).as_ref(), Ok(&clean), "{}", String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn an_unused_entry_may_be_incomplete() {
        let context = |entry| CLEAN.replace("user: u}}]", &format!("user: u}}}}, {entry}]"));
        let user = |fields| format!("{CLEAN}- {{name: other, user: {fields}}}\n");
        for text in [
            context("{name: other, context: {}}"),
            context("{name: other, context: {cluster: null, namespace: x}}"),
            context("{context: {extensions: [{name: e}]}}"),
            user("{auth-provider: {name: gcp, config: null}}"),
            user("{auth-provider: {config: {expiry: null}}}"),
            user("{exec: {command: login, env: [{name: A, value: null}]}}"),
        ] {
            let read = value(&text).unwrap();
            assert_eq!(read["contexts"][0]["context"]["cluster"], "c", "{text}");
            assert_eq!(read["users"][0]["user"]["token"], "hunter2", "{text}");
        }
    }

    #[test]
    fn paths_start_at_the_kubeconfigs_folder() {
        let user = |fields| value(format!("users: [{{name: u, user: {{{fields}}}}}]")).unwrap();
        for (fields, pointer, expected) in [
            ("tokenFile: token", "tokenFile", "/home/me/token"),
            ("client-key: /a.key", "client-key", "/a.key"),
            ("exec: {command: bin/login}", "exec/command", "/home/me/bin/login"),
            ("exec: {command: login}", "exec/command", "login"),
        ] {
            assert_eq!(
                user(fields).pointer(&format!("/users/0/user/{pointer}")).unwrap(),
                expected
            );
        }
    }

    #[test]
    fn an_error_names_its_cause_and_quotes_nothing() {
        let aliases = format!("a: &a [{}]\nb: [{}]", "x,".repeat(1000), "*a,".repeat(1000));
        let cases: [(Vec<u8>, _); 6] = [
            (CLEAN.replace("hunter2", "hunter2: x").into(), "invalid YAML at line 11"),
            (CLEAN.replace("  user:\n    token:", "  user:").into(), "at line 10: expected"),
            (CLEAN.replace("hunter2", "[hunter2]").into(), "at line 11: expected"),
            ([CLEAN.as_bytes(), b"# caf\xe9"].concat(), "line 12 is not UTF-8"),
            (aliases.into(), "limit of 100000 values"),
            (" ".repeat(2 << 20).into(), "limit of 1 MiB"),
        ];
        for (bytes, expected) in cases {
            let message = value(bytes).unwrap_err();
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }
}
