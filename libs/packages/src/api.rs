//! The HTTP API of packageserver, without its transport and without its checks of callers.

mod discovery;
mod format;
mod listing;
mod refusal;
mod request;
mod selector;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use bytes::Bytes;
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};
use towline_catalog::SpoolError;

use self::format::Format;
pub use self::listing::Catalog;
use self::listing::{Listing, manifest};
pub use self::refusal::Refusal;
pub use self::request::{Attributes, Request};
pub use self::selector::label_selector;
use crate::index::Entry;

/// For a package that has no icon.
const PLACEHOLDER: &str = r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 64 64"><path d="M32 6 56 19v26L32 58 8 45V19zM8 19l24 13 24-13M32 32v26" fill="#ddd" stroke="#888" stroke-width="3"/></svg>"##;

/// The body of a response.
pub enum Body {
    /// All of it.
    Whole(Bytes),
    /// A list, in parts that are made when they are asked for. Each reads the disk.
    Parts(Box<dyn Iterator<Item = Result<Bytes, SpoolError>> + Send>),
}

/// An HTTP response.
pub type Response = http::Response<Body>;

/// Answers a request that has been authorised. It reads the disk.
///
/// `catalogs` are those that [`Request::sees`].
pub fn answer(request: &Request, mut catalogs: Vec<Catalog>) -> Response {
    let namespace = request.attributes.namespace();
    // A namespace's own packages hide global ones, and among equals the catalog that resolution prefers comes first.
    catalogs.sort_by_cached_key(|catalog| {
        let source = catalog.reference.clone();
        let is_foreign = source.catalog_source_namespace != namespace;
        (
            is_foreign,
            source.catalog_source_namespace,
            Reverse(catalog.priority),
            source.catalog_source,
        )
    });
    discovery::answer(request)
        .unwrap_or_else(|| route(request, catalogs).unwrap_or_else(Refusal::into_response))
}

/// The answer to a request for health, discovery or OpenAPI, which needs no catalog. It is `None` for any other.
pub fn answer_without_catalogs(request: &Request) -> Option<Response> {
    discovery::answer(request)
}

fn route(request: &Request, catalogs: Vec<Catalog>) -> Result<Response, Refusal> {
    let Attributes::Resource { verb, namespace, name, subresource, .. } = &request.attributes
    else {
        return Err(Refusal::no_such_path());
    };
    let found = || catalogs.iter().find_map(|catalog| Some((catalog, catalog.index.entry(name)?)));
    match (*verb, subresource.as_str()) {
        _ if !request.is_for_package_manifests() => Err(Refusal::no_such_path()),
        ("list", _) => {
            let format = Format::negotiate(request, true)?;
            let listing = Listing::new(catalogs, namespace, request.selection()?, format);
            Ok(response(format.media_type(), Body::Parts(Box::new(listing))))
        }
        ("watch", _) => Err(Refusal::no_watch()),
        ("get", _) if namespace.is_empty() => Err(Refusal::no_such_path()),
        ("get", "") => {
            let format = Format::negotiate(request, false)?;
            let (catalog, entry) = found().ok_or_else(|| Refusal::not_found(name))?;
            let body = manifest(catalog, entry, namespace, format)?;
            Ok(response(format.media_type(), Body::Whole(body.into())))
        }
        ("get", "icon") => icon(request, found()),
        ("get", _) => Err(Refusal::no_such_path()),
        _ => Err(Refusal::method_not_allowed()),
    }
}

fn icon(request: &Request, found: Option<(&Catalog, &Entry)>) -> Result<Response, Refusal> {
    let empty = |code| {
        let mut response = Response::new(Body::Whole(Bytes::new()));
        *response.status_mut() = code;
        Ok(response)
    };
    // The console puts the version of the icon in its URL, so any copy that it has is current.
    if request.if_none_match.is_some() && !request.parameter("resourceVersion").is_empty() {
        return empty(StatusCode::NOT_MODIFIED);
    }
    let Some((catalog, entry)) = found else { return empty(StatusCode::NOT_FOUND) };
    let placeholder = || ["image/svg+xml", "", PLACEHOLDER].map(Bytes::from);
    let [media_type, tag, data] = catalog.index.icon(entry)?.unwrap_or_else(placeholder);
    let mut response = response("application/octet-stream", Body::Whole(data));
    let headers = response.headers_mut();
    // A catalog chooses these bytes, and a browser gets them from the API server's origin.
    if let Some(media_type) = HeaderValue::from_maybe_shared(media_type).ok().filter(is_image) {
        headers.insert(CONTENT_TYPE, media_type);
    }
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    headers.extend(HeaderValue::from_maybe_shared(tag).map(|tag| (ETAG, tag)));
    Ok(response)
}

fn is_image(media_type: &HeaderValue) -> bool {
    let subtype = media_type.as_bytes().strip_prefix(b"image/");
    subtype
        .is_some_and(|name| name.iter().all(|&c| c.is_ascii_alphanumeric() || b"+-.".contains(&c)))
}

fn response(media_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}
