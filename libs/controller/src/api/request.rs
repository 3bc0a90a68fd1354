//! Sends single requests. kube's own helpers log the bodies that they cannot decode, which can quote a Secret.

use bytes::Bytes;
use http::Method;
use kube::core::Status;
use serde_json::Value;

pub(crate) const JSON: &str = "application/json";

pub(crate) async fn send(
    client: &kube::Client,
    method: Method,
    path: &str,
    media: &str,
    body: Option<&Value>,
) -> kube::Result<Bytes> {
    let request =
        http::Request::builder().method(method).uri(path).header(http::header::CONTENT_TYPE, media);
    let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
    let response = client.send(request.body(body.into()).map_err(kube::Error::HttpError)?).await?;
    let code = response.status();
    let body = response.into_body().collect_bytes().await?;
    if code.is_success() {
        return Ok(body);
    }
    let status =
        serde_json::from_slice(&body).unwrap_or_else(|_| Status::failure(&code.to_string(), ""));
    Err(kube::Error::Api(status.with_code(code.as_u16()).boxed()))
}

pub(crate) fn unless_gone<T>(outcome: kube::Result<T>) -> kube::Result<Option<T>> {
    match outcome {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Reads the JSON at `path` from the API server. It is `None` if there is no such object or API.
pub async fn get_json(client: &kube::Client, path: &str) -> kube::Result<Option<Bytes>> {
    unless_gone(send(client, Method::GET, path, JSON, None).await)
}

/// Posts JSON to `path`, and returns the API server's answer.
pub async fn post_json(client: &kube::Client, path: &str, body: &Value) -> kube::Result<Bytes> {
    send(client, Method::POST, path, JSON, Some(body)).await
}
