use std::os::unix::fs::PermissionsExt;

use super::*;

fn put(cache: &Cache, bytes: &[u8]) -> Digest {
    let mut writer = cache.writer().unwrap();
    writer.write_all(bytes).unwrap();
    let (digest, file) = writer.commit().unwrap();
    assert_eq!(std::io::read_to_string(file).unwrap().as_bytes(), bytes);
    digest
}

#[test]
fn the_cache_drops_what_was_used_longest_ago() {
    let disk = tempfile::tempdir().unwrap();
    let cache = Cache::open(disk.path(), 2 * 4096);
    let (a, b) = (put(&cache, b"a"), put(&cache, b"b"));
    cache.get(&a).unwrap();
    let (c, huge) = (put(&cache, b"c"), put(&cache, &[b'x'; 9000]));
    assert_eq!(
        [&a, &b, &c, &huge].map(|digest| cache.get(digest).is_some()),
        [true, false, true, false]
    );
    drop(cache);
    assert_eq!(Cache::open(disk.path(), 4096).size(), 4096);
    assert_eq!(fs::read_dir(disk.path().join("v1/blobs")).unwrap().count(), 1);
}

#[test]
fn the_cache_survives_corruption_deletion_and_a_kill() {
    let disk = tempfile::tempdir().unwrap();
    let folder = disk.path().join("cache");
    let cache = Cache::open(&folder, 1 << 20);
    let digest = put(&cache, b"content");
    fs::write(folder.join("v1/blobs").join(digest.hex()), "contend").unwrap();
    assert!(cache.get(&digest).is_none());

    let unfinished = cache.writer().unwrap();
    fs::remove_dir_all(&folder).unwrap();
    unfinished.commit().unwrap();
    cache.link("key", &put(&cache, b"content")).unwrap();

    fs::write(folder.join("v1/scratch/killed"), "half").unwrap();
    drop(cache);
    let cache = Cache::open(&folder, 1 << 20);
    assert!(!folder.join("v1/scratch/killed").exists());
    assert!(cache.get(&cache.lookup("key").unwrap()).is_some());

    let in_use = cache.scratch_dir().unwrap();
    Cache::open(&folder, 1 << 20);
    assert!(in_use.path().exists());
}

#[test]
fn a_stored_folder_opens_whole_though_others_could_read_it() {
    let (disk, digest) = (tempfile::tempdir().unwrap(), Digest::of(b"content"));
    for (kind, name, content) in
        [("v1/blobs", &digest, "content"), ("v1/links", &Digest::of(b"key"), digest.as_str())]
    {
        fs::create_dir_all(disk.path().join(kind)).unwrap();
        fs::write(disk.path().join(kind).join(name.hex()), content).unwrap();
    }
    fs::set_permissions(&disk, fs::Permissions::from_mode(0o755)).unwrap();
    let cache = Cache::open(disk.path(), 1 << 20);
    let file = cache.get(&cache.lookup("key").unwrap()).unwrap();
    assert_eq!(io::read_to_string(file).unwrap(), "content");
}

#[test]
fn a_refreshed_file_outlasts_newer_ones() {
    let disk = tempfile::tempdir().unwrap();
    let cache = Cache::open(disk.path(), 3 * 4096);
    let kept = put(&cache, b"kept");
    cache.link("key", &kept).unwrap();
    let newer = put(&cache, b"newer");
    cache.refresh("key");
    put(&cache, b"newest");
    assert_eq!([&kept, &newer].map(|digest| cache.get(digest).is_some()), [true, false]);
}

#[test]
fn the_folder_is_private_whenever_it_is_used() {
    let disk = tempfile::tempdir().unwrap();
    let folder = disk.path().join("cache");
    let mode = || folder.metadata().unwrap().permissions().mode() & 0o777;
    let cache = Cache::open(&folder, 1 << 20);
    fs::remove_dir_all(&folder).unwrap();
    let digest = put(&cache, b"content");
    assert_eq!(mode(), 0o700);

    for (opened_to, is_believed) in [(0o755, true), (0o770, false), (0o777, false)] {
        cache.link("key", &digest).unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(opened_to)).unwrap();
        assert_eq!((cache.lookup("key").is_some(), mode()), (is_believed, 0o700), "{opened_to:o}");
    }
}

#[test]
#[ignore = "needs root"]
fn cluster_another_users_folder_is_neither_read_nor_written() {
    let disk = tempfile::tempdir().unwrap();
    let folder = disk.path().join("cache");
    let cache = Cache::open(&folder, 1 << 20);
    cache.link("key", &put(&cache, b"content")).unwrap();
    std::os::unix::fs::chown(&folder, Some(65534), None).unwrap();
    assert_eq!(cache.lookup("key"), None);
    let digest = put(&cache, b"other content");
    assert!(cache.get(&digest).is_some());
    assert!(!folder.join("v1/blobs").join(digest.hex()).exists());
}
