//! Reads which guest a request names, before its handler sees it.

use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body_util::{BodyExt, Full, Limited};
use prost::Message;
use tonic::Status;
use tonic::body::Body;

/// The limit for callers whose right is not yet known. Requests about one guest are far smaller.
const MAX_REQUEST_BYTES: usize = 128 << 10;
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// Every request about a guest names it in its first field.
#[derive(Message)]
struct Named {
    #[prost(string, tag = "1")]
    guest: String,
}

/// Returns the guest's id, and a body that holds the message which was read and no other.
pub(crate) async fn read(body: Body) -> Result<(String, Body), Status> {
    let whole = tokio::time::timeout(TIME_LIMIT, Limited::new(body, MAX_REQUEST_BYTES).collect());
    let late =
        |_| Status::deadline_exceeded(format!("the request did not end within {TIME_LIMIT:?}"));
    let whole = whole.await.map_err(late)?.map_err(|_| {
        Status::resource_exhausted(format!(
            "without a right in the whole cluster, the limit of a request is {MAX_REQUEST_BYTES} bytes"
        ))
    })?;
    let bytes = whole.to_bytes();
    let malformed = || Status::invalid_argument("the request is not one uncompressed message");
    Ok((guest_of(bytes.clone()).ok_or_else(malformed)?, Body::new(Full::new(bytes))))
}

fn guest_of(mut bytes: Bytes) -> Option<String> {
    let (compressed, length) = (bytes.try_get_u8().ok()?, bytes.try_get_u32().ok()?);
    let is_whole = compressed == 0 && length as usize == bytes.len();
    Some(Named::decode(bytes).ok().filter(|_| is_whole)?.guest)
}

#[cfg(test)]
mod tests {
    use towline_proto::v1::ApproveRequest;

    use super::*;

    #[test]
    fn the_guest_is_the_one_that_the_handler_will_read() {
        let framed = |flag: u8, message: &[u8]| {
            [&[flag][..], &u32::try_from(message.len()).unwrap().to_be_bytes(), message].concat()
        };
        let [mine, theirs] = ["a/mine", "b/theirs"].map(|guest| {
            ApproveRequest { guest: guest.into(), name: "x".into(), ..Default::default() }
                .encode_to_vec()
        });
        let repeated = [&mine[..], &theirs].concat();
        assert_eq!(ApproveRequest::decode(&*repeated).unwrap().guest, "b/theirs");
        for (bytes, expected) in [
            (framed(0, &mine), Some("a/mine")),
            (framed(0, &[]), Some("")),
            (framed(0, &repeated), Some("b/theirs")),
            ([framed(0, &theirs), framed(0, &mine)].concat(), None),
            (framed(1, &mine), None),
            (framed(0, &mine)[..9].to_vec(), None),
            (Vec::new(), None),
        ] {
            assert_eq!(guest_of(bytes.into()).as_deref(), expected);
        }
    }
}
