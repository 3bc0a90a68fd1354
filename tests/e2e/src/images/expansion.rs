//! Small layers that expand greatly, pulled by a Towline whose memory and CPU time are capped. A limit of
//! Towline's must refuse each in a short message before the kernel enforces a cap with a signal.

use std::io::Read;

use tar::{EntryType, GnuExtSparseHeader, Header};
use towline_testbed::prelude::*;

use super::{image_catalog, manifest_of, push_json, up_to, wait_message, wait_refused};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// The cap on memory, which includes thread stacks.
const MEMORY_CAP: u64 = 384 * MIB;
/// The cap on CPU time for all the cases together, in an unoptimised build.
const CPU_CAP_SECONDS: u32 = 40;

/// A name, what the refusal says, and a function that makes the layer.
type Case = (&'static str, &'static str, fn() -> Vec<u8>);

const CASES: &[Case] = &[
    ("gzip", "limit of 17179869184 bytes", || zeros(gzip, &[("unwanted", 17 * GIB)])),
    ("zstd", "limit of 17179869184 bytes", || zeros(zstd, &[("a", GIB), ("b", 15 * GIB)])),
    ("wanted", "limit of 4294967296 bytes", || zeros(zstd, &[("c/a", 4 * GIB + MIB)])),
    ("window", "limit of 32 MiB", || window(26)),
    ("largest-window", "limit of 32 MiB", || window(31)),
    ("headers", "limit of 1 MiB", || {
        let mut name = header("name", GIB);
        name.set_entry_type(EntryType::GNULongName);
        name.set_cksum();
        [zstd(name.as_bytes()), zstd(&vec![b'a'; 1 << 20]).repeat(1024)].concat()
    }),
    ("sparse", "limit of 17179869184 bytes", || sparse(1, 1 << 50)),
    ("holes", "over 8 KiB of headers", || sparse(2000, 1)),
    ("path", "over 1024 bytes", || empty_files([format!("c/{}a", "a/".repeat(511))])),
    ("name", "over 255 bytes", || empty_files([format!("c/{}", "a".repeat(256))])),
    ("files", "over 100000 files", || empty_files((0..=100_000).map(|n| format!("c/{n}")))),
    ("folders", "over 100000 folders", || {
        empty_files((0..201).map(|n| format!("c/{n}/{}a", "a/".repeat(499))))
    }),
    ("paths", "over 32 MiB of paths", || {
        let folder = format!("{}/", "a".repeat(250)).repeat(4);
        empty_files((0..34_000).map(|n| format!("c/{folder}{n}")))
    }),
    // The last entry is reached within the cap only if a whiteout does not visit its own layer's files.
    ("whiteouts", "over 255 bytes", || {
        let files = (0..30_000).map(|n| format!("c/{n}"));
        let whiteouts = std::iter::repeat_n("c/.wh..wh..opq".to_owned(), 30_000);
        empty_files(files.chain(whiteouts).chain([format!("c/{}", "a".repeat(256))]))
    }),
];

#[test]
fn each_is_refused_under_a_cap_and_other_work_goes_on() {
    let (plane, registry) = (ControlPlane::start(), MockRegistry::start());
    let mut run = command("prlimit");
    run.args([format!("--data={MEMORY_CAP}"), format!("--cpu={CPU_CAP_SECONDS}")]).arg("--core=0");
    run.arg(binary("towline"))
        .args(["run", "--run-operators", "--kubeconfig"])
        .arg(plane.kubeconfig());
    // Each thread has a stack, and the caps must not depend on the machine's cores.
    run.env("TMPDIR", scratch("home")).env("TOKIO_WORKER_THREADS", "2");
    let towline = Process::spawn("towline", run);
    let ns = Namespace::new(&plane, "expansion");
    let push = |name: &str, layer| {
        push_json(&registry, &format!("{name}:1"), &manifest_of(&registry, name, vec![layer])).0
    };

    for (name, expected, layer) in CASES {
        image_catalog(&ns, name, "direct", &push(name, layer()), json!({}));
        let message = towline.wait_until(name, || {
            let source = ns.get("CatalogSource", name);
            Some(text(&source, "/status/message").to_owned())
                .filter(|message| message.contains("cannot"))
        });
        assert!(message.contains(expected) && message.len() < 1024, "{name}: {message}");
        ns.delete("CatalogSource", name);
    }

    // The largest window is read, and what it holds is judged as a catalog.
    image_catalog(&ns, "allowed", "direct", &push("allowed", window(25)), json!({}));
    wait_message(&ns, "allowed", "is not a valid catalog");
    ns.delete("CatalogSource", "allowed");

    let bomb = push("bundle", zeros(gzip, &[("manifests/a", 513 * MIB)]));
    let _server = ns.serve_as("bombs", &Catalog::of(&[Bundle::new("b", "1.0.0").image(&bomb)]));
    ns.subscribe_with("b", json!({"source": "bombs"}));
    wait_refused(&ns, "b", "limit of 536870912 bytes");

    let other = Namespace::new(&plane, "other");
    let image = registry.push("good:1", &OciImage::catalog(&up_to(1)));
    image_catalog(&other, "catalog", "direct", &image, json!({}));
    other.subscribe("a");
    other.wait_installed("a", "a.v1.0.0");
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(bytes, flate2::Compression::best())
        .read_to_end(&mut packed)
        .unwrap();
    packed
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn header(path: &str, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_path(path).unwrap();
    header.set_size(size);
    header.set_cksum();
    header
}

/// Files of whole MiBs of zeros. Both formats may be concatenated, so one MiB is compressed once.
fn zeros(compress: fn(&[u8]) -> Vec<u8>, files: &[(&str, u64)]) -> Vec<u8> {
    let mebibyte = compress(&vec![0; 1 << 20]);
    let file = |&(path, size): &(&str, u64)| {
        [compress(header(path, size).as_bytes()), mebibyte.repeat((size / MIB).try_into().unwrap())]
    };
    files.iter().flat_map(file).collect::<Vec<_>>().concat()
}

/// A frame that asks for a window of 2^`log` bytes.
fn window(log: u8) -> Vec<u8> {
    // The magic number, no flags, the window, and one last block of 512 bytes as they are.
    let start = [0x28, 0xb5, 0x2f, 0xfd, 0, (log - 10) << 3, 0x01, 0x10, 0];
    [&start[..], header("unwanted", 0).as_bytes()].concat()
}

/// A sparse file of nothing but holes of this size, listed in so many further headers.
fn sparse(headers: u64, hole: u64) -> Vec<u8> {
    let (mut rest, mut end) = (Vec::new(), 0);
    for number in 1..=headers {
        let mut list = GnuExtSparseHeader::new();
        for block in list.sparse_mut() {
            end += hole;
            block.set_offset(end);
            block.set_length(0);
        }
        list.set_is_extended(number < headers);
        rest.extend(list.as_bytes());
    }
    let mut first = header("unwanted", 0);
    first.set_entry_type(EntryType::GNUSparse);
    let gnu = first.as_gnu_mut().unwrap();
    gnu.set_real_size(end);
    gnu.set_is_extended(true);
    first.set_cksum();
    gzip(&[first.as_bytes(), rest.as_slice()].concat())
}

fn empty_files(paths: impl IntoIterator<Item = String>) -> Vec<u8> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), header("a", 0));
    for path in paths {
        archive.append_data(&mut header, path, std::io::empty()).unwrap();
    }
    let (tar, mut packed) = (archive.into_inner().unwrap(), Vec::new());
    let mut encoder = flate2::read::GzEncoder::new(tar.as_slice(), flate2::Compression::fast());
    encoder.read_to_end(&mut packed).unwrap();
    packed
}
