//! Mirrors. The input is an image reference, and from the second line on a `registries.conf`.

use towline_oci::fuzzing::{blocks, sources};
use towline_oci::{Reference, RegistriesConf};

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let (image, text) = str::from_utf8(input).ok()?.split_once('\n')?;
    let (image, mut conf) = (image.parse::<Reference>().ok()?, RegistriesConf::default());
    conf.add_file("the file", text).ok()?;
    let found = sources(&conf, &image).unwrap_or_default();
    for source in &found {
        assert!(!blocks(&conf, source), "{source} is blocked");
        assert_eq!(source.digest(), image.digest(), "a mirror has other content");
    }
    conf.add_file("the file", text).unwrap();
    assert_eq!(
        sources(&conf, &image).unwrap_or_default(),
        found,
        "a second copy of the file matters"
    );
    Some(())
}
