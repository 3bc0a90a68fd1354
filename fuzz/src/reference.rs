//! Image references. The input is a reference, and on a second line a mirror's or a policy's scope.

use towline_oci::fuzzing::{covers, mirrored};
use towline_oci::{Digest, ErrorKind, Reference};
use url::Url;

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let input = crate::stretched_text(input)?;
    let (text, scope) = input.split_once('\n').unwrap_or((&input, ""));
    let image = match text.parse::<Reference>() {
        Ok(image) => image,
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::Invalid);
            assert!(!error.to_string().contains(char::is_control));
            return None;
        }
    };
    let printed = image.to_string();
    assert_eq!(printed.parse::<Reference>().unwrap(), image);
    assert!(image.repository().len() <= 255 && image.tag().is_none_or(|tag| tag.len() <= 128));
    assert!(towline_catalog::fuzzing::is_image(&printed), "no catalog could name {printed}");

    // No part of a reference may spill into another part of a request's URL.
    let selector = image.digest().map(Digest::as_str).or(image.tag()).unwrap();
    let path = format!("/v2/{}/manifests/{selector}", image.repository());
    if let Ok(url) = Url::parse(&format!("https://{}{path}", image.registry())) {
        assert_eq!((url.username(), url.path(), url.query()), ("", &*path, None));
    }

    let name = image.name();
    assert!(covers(image.registry(), &image) && covers(&name, &image));
    assert!(!covers(&format!("{name}0"), &image));
    if name[..name.len() - 1].ends_with(char::is_alphanumeric) {
        assert!(!covers(&name[..name.len() - 1], &image));
    }
    for scope in [scope, image.registry(), &name] {
        for mirror in ["mirror.test", "mirror.test/team"] {
            let Ok(moved) = mirrored(&image, scope, mirror) else { continue };
            if covers(scope, &image) {
                assert_eq!(moved.registry().split(':').next(), Some("mirror.test"), "{moved}");
                assert_eq!((moved.tag(), moved.digest()), (image.tag(), image.digest()));
            } else {
                assert_eq!(moved, image);
            }
        }
    }
    Some(())
}
