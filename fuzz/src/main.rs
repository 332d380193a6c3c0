//! The libFuzzer entry point. `fuzz/run` builds it and names the target in `FUZZ_TARGET`.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use apogee_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET names a target");
    TARGETS.iter().find(|target| target.name == name).expect("the target exists")
});

fn plant_seeds() {
    let corpus = Path::new("corpus").join(TARGET.name);
    fs::create_dir_all(&corpus).expect("the corpus directory can be made");
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |input: &[u8]| (TARGET.check)(input));
