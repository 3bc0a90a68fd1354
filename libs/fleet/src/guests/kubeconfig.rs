//! Parses a guest's kubeconfig. Only inline data is accepted, because other fields run programs or read our files.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use towline_controller::prepare_token;

use crate::kubeconfig::file;

const MAX_MEBIBYTES: usize = 1;

/// Parses a kubeconfig that has inline data only. `host` replaces that of its server. No error quotes the text, which
/// holds credentials.
pub fn parse(bytes: &[u8], host: Option<&str>) -> anyhow::Result<kube::Config> {
    let mut kubeconfig = file::read(bytes, MAX_MEBIBYTES, Path::new(""))?;

    let users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref()).flat_map(
        |user| {
            [
                ("exec", user.exec.is_some()),
                ("auth-provider", user.auth_provider.is_some()),
                ("the file path tokenFile", user.token_file.is_some()),
                ("the file path client-certificate", user.client_certificate.is_some()),
                ("the file path client-key", user.client_key.is_some()),
            ]
        },
    );
    let clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let clusters = clusters.map(|cluster| {
        ("the file path certificate-authority", cluster.certificate_authority.is_some())
    });
    if let Some((field, _)) = users.chain(clusters).find(|(_, present)| *present) {
        bail!(
            "it uses {field}; give inline data only: a token, or the *-data fields that `kubectl config view --flatten` writes"
        );
    }

    if let (None, [only]) = (kubeconfig.current_context.as_deref(), &kubeconfig.contexts[..]) {
        kubeconfig.current_context = Some(only.name.clone());
    }
    let mut config = kube::Config::try_from(kubeconfig)?;
    prepare_token(&mut config)?;
    if let Some(host) = host {
        let mut url =
            url::Url::parse(&config.cluster_url.to_string()).context("its server is not a URL")?;
        url.set_host(Some(host)).context("spec.apiServerHost is not a host name")?;
        config.cluster_url = url.as_str().parse()?;
    }
    let url = &config.cluster_url;
    ensure!(
        url.host().is_some() && matches!(url.scheme_str(), Some("https" | "http")),
        "its server is not an https:// URL"
    );
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "contexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {{server: 'https://kube-apiserver:6443', {cluster}}}}}]\n\
             users: [{{name: u, user: {{token: hunter2, {user}}}}}]\n"
        )
    }

    #[test]
    fn inline_data_is_accepted_however_the_file_was_saved() {
        let plain = kubeconfig("", "");
        for text in [plain.clone(), format!("\u{feff}{}", plain.replace('\n', "\r\n"))] {
            assert_eq!(
                parse(text.as_bytes(), None).unwrap().cluster_url.host(),
                Some("kube-apiserver")
            );
        }
        let moved = parse(plain.as_bytes(), Some("kube-apiserver.cp.svc")).unwrap();
        assert_eq!(moved.cluster_url, "https://kube-apiserver.cp.svc:6443/");
    }

    #[test]
    fn code_and_paths_are_refused_and_no_error_quotes_the_token() {
        for (text, expected) in [
            (kubeconfig("", "exec: {command: 'true'}"), "exec"),
            (kubeconfig("", "auth-provider: {name: gcp, config: {}}"), "auth-provider"),
            (kubeconfig("", "tokenFile: token"), "tokenFile"),
            (kubeconfig("", "client-certificate: a.crt"), "client-certificate"),
            (kubeconfig("", "client-key: a.key"), "client-key"),
            (kubeconfig("certificate-authority: ca.crt", ""), "certificate-authority"),
            (kubeconfig("", "").replace("hunter2", r#""hunter2\nx""#), "control character"),
            (kubeconfig("", "[: }"), "not a kubeconfig"),
            (kubeconfig("", "").replace("https://kube-apiserver:6443", "/run/socket"), "https://"),
            (" ".repeat(2 << 20), "1 MiB"),
        ] {
            let message = format!("{:#}", parse(text.as_bytes(), None).unwrap_err());
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }
}
