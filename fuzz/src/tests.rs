//! Keeps the targets working without libFuzzer: each gets its seeds, and seeded mutations of them.

use std::fs;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};

use crate::TARGETS;

const MUTATIONS: usize = 100;

fn sorted(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

#[test]
fn fuzz_targets_have_seeds_and_words() {
    for paths in [sorted("seeds"), sorted("words")] {
        let names: Vec<_> = paths.iter().map(|path| path.file_stem().unwrap()).collect();
        assert_eq!(names, TARGETS.map(|(name, _)| name));
    }
}

#[test]
fn fuzz_targets_hold_on_their_seeds_and_on_mutations() {
    for (name, check) in TARGETS {
        let run = |input: &[u8]| {
            catch_unwind(|| check(input))
                .unwrap_or_else(|_| panic!("{name} failed on \"{}\"", input.escape_ascii()))
        };
        let mut seeds = Vec::new();
        for path in sorted(&format!("seeds/{name}")) {
            let seed = fs::read(&path).unwrap();
            let refused = path.file_name().unwrap().to_str().unwrap().starts_with("bad-");
            assert_eq!(run(&seed).is_none(), refused, "{}", path.display());
            seeds.push(seed);
        }
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..MUTATIONS {
            let [input, donor] = [(); 2].map(|()| random.choice(&seeds).unwrap());
            let mut piece = |seed: &[u8]| {
                let start = random.usize(..seed.len());
                start..seed.len().min(start + random.usize(..8))
            };
            let mut input = input.clone();
            input.splice(piece(&input), donor[piece(donor)].iter().copied());
            run(&input);
        }
    }
}
