//! Joins the files in `ptx/` into modules that the driver can load. Needs no CUDA toolkit.

#[path = "src/protocol/layout.rs"]
mod layout;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const HEADER: &str = ".version 6.3\n.target sm_70\n.address_size 64\n";
const LIBRARY: &[&str] = &["life", "slots_in", "slots_out", "emit", "block", "signal", "words"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=ptx");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for (module, parts) in [
        ("library", LIBRARY.to_vec()),
        ("call_loop", [LIBRARY, &["call_loop"]].concat()),
        ("stream_loop", [LIBRARY, &["stream_handler", "warm", "stream_loop"]].concat()),
        ("built_in", vec!["life", "upload", "download", "echo", "warm", "stream_loop"]),
    ] {
        let mut text = HEADER.to_owned();
        for part in parts {
            text.push('\n');
            fs::read_to_string(format!("ptx/{part}.ptx"))?.lines().for_each(|line| {
                expand(line, &mut text);
            });
        }
        fs::write(out.join(format!("{module}.ptx")), text)?;
    }
    if env::var_os("CARGO_FEATURE_LINK").is_none() {
        stub_libcuda(&out)?;
    }
    Ok(())
}

/// Appends a line with each layout constant's value in place of its name, except in comments.
fn expand(line: &str, text: &mut String) {
    let (code, comment) = line.split_at(line.find("//").unwrap_or(line.len()));
    let ends_name = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    for piece in code.split_inclusive(ends_name) {
        let name = piece.trim_end_matches(ends_name);
        match layout::ALL.iter().find(|constant| constant.0 == name) {
            Some((_, value)) => text.push_str(&format!("{value}{}", &piece[name.len()..])),
            None => text.push_str(piece),
        }
    }
    text.push_str(comment);
    text.push('\n');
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
