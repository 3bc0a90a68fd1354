//! Makes the dialers of a guest. An address that the guest supplies is dialled directly only if that is allowed.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use futures::FutureExt;
use k8s_openapi::api::core::v1::Service;
use kube::Api;
use towline_kube_types::v1alpha1::GuestProxy;
use towline_proxy_dialer::{AllowList, Dialer, Proxy, tls};

use super::credentials::Credentials;
use crate::worker::Context;

/// The dialer for catalogs, and that for registries.
pub(super) fn dialers(
    context: &Context,
    spec: &GuestProxy,
    credentials: &Credentials,
    client: &kube::Client,
) -> anyhow::Result<(Dialer, Dialer)> {
    let proxy = (!spec.url.is_empty()).then(|| proxy(&spec.url, credentials)).transpose()?;
    let direct = AllowList::parse(&spec.no_proxy).context("noProxy")?;
    let registries =
        AllowList::parse(spec.no_proxy.iter().chain(&context.settings.allowed_registries))?;
    let finish = |dialer: Dialer| {
        if !spec.resolve_services {
            return dialer;
        }
        let client = client.clone();
        dialer.with_name_mapper(Arc::new(move |host| cluster_ip(client.clone(), host).boxed()))
    };
    Ok((
        finish(Dialer::tenant(proxy.clone(), direct).with_aliases(spec.aliases.clone())),
        finish(context.web_dialer.clone().for_tenant(proxy, registries)),
    ))
}

fn proxy(url: &str, credentials: &Credentials) -> anyhow::Result<Proxy> {
    let mut proxy = Proxy::parse(url)?;
    if let Some((user, password)) = &credentials.proxy_login {
        let text =
            |bytes| str::from_utf8(bytes).context("the login in credentialsSecretRef is not UTF-8");
        proxy = proxy.with_login(text(user)?, text(password)?)?;
    }
    let identity = credentials.proxy_identity.as_ref().map(|(cert, key)| (&cert[..], &key[..]));
    let roots = match &credentials.proxy_ca {
        Some(ca) => tls::roots(ca)?,
        None if identity.is_some() => tls::system_roots_with(None::<&[u8]>)?,
        None => return Ok(proxy),
    };
    ensure!(url.starts_with("https://"), "certificates are given, so url must begin with https://");
    let config = Arc::new(tls::client_config(roots, identity)?);
    Ok(proxy.with_tls(Arc::new(move || Ok(Arc::clone(&config)))))
}

/// Resolves a host whose first two labels name a Service, as HyperShift's sidecar does. The proxy resolves any other.
async fn cluster_ip(client: kube::Client, host: String) -> Option<String> {
    let mut labels = host.split('.');
    let (name, namespace) =
        labels.next().zip(labels.next()).filter(|_| host.parse::<IpAddr>().is_err())?;
    let service = Api::<Service>::namespaced(client, namespace).get(name).await.ok()?;
    service.spec?.cluster_ip.filter(|address| address.parse::<IpAddr>().is_ok())
}
