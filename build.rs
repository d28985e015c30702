//! Needs no CUDA toolkit.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    if env::var_os("CARGO_FEATURE_LINK").is_none() {
        stub_libcuda(&out)?;
    }
    Ok(())
}

/// The tests compare our bindings with `cuda-driver-sys`, which always passes `-lcuda`. They call
/// nothing through it, so an empty linker script will do for the library.
fn stub_libcuda(out: &Path) -> io::Result<()> {
    let directory = out.join("stub");
    fs::create_dir_all(&directory)?;
    fs::write(directory.join("libcuda.so"), "/* No symbols. */\n")?;
    // A search path would reach dependent crates, and hide the real library from them.
    println!("cargo::rustc-link-arg=-L{}", directory.display());
    Ok(())
}
