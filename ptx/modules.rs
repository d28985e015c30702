//! Which files of this folder make up each module, and how their text is joined.
//!
//! `build.rs` and the simulator both include this file, beside `src/protocol/layout.rs`.

use super::layout;

/// What every module starts with.
pub const HEADER: &str = ".version 6.3\n.target sm_70\n.address_size 64\n";

const LIFE: &[&str] = &["life", "lease", "parking", "watch"];
const SLOTS: &[&str] = &["slots_in", "slots_out", "widths", "emit", "block", "batch"];
const OTHER_ENDS: &[&str] = &["signal", "words", "host_calls", "lone_call"];
const TRANSFERS: &[&str] = &["widths", "transfer", "upload", "download"];
const WIDE: &[&str] = &["wide_handler", "wide_loop", "grid_loop"];
const POOL: &[&str] = &["pool_poller", "pool_worker", "pool_collector", "pool_loop"];

/// Each module's name, and the files that it is made of, without `.ptx`.
pub fn all() -> [(&'static str, Vec<&'static str>); 6] {
    let with_library = |more: &[&[_]]| [LIFE, SLOTS, OTHER_ENDS, &more.concat()].concat();
    [
        ("library", with_library(&[])),
        ("call_loop", with_library(&[&["hook", "pacing", "call_loop"]])),
        ("wide_loop", with_library(&[&["hook", "grid", "cells"], WIDE])),
        ("stream_loop", with_library(&[&["hook", "stream_handler", "warm", "stream_loop"]])),
        ("pool_loop", with_library(&[&["hook", "stream_handler", "warm", "grid"], POOL])),
        ("built_in", [LIFE, TRANSFERS, &["hook", "echo", "warm", "stream_loop"]].concat()),
    ]
}

/// A line with each layout constant's value in place of its name, except in comments.
pub fn expand(line: &str) -> String {
    let (code, comment) = line.split_at(line.find("//").unwrap_or(line.len()));
    let ends_name = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let mut text = String::new();
    for piece in code.split_inclusive(ends_name) {
        let name = piece.trim_end_matches(ends_name);
        match layout::ALL.iter().find(|constant| constant.0 == name) {
            Some((_, value)) => text.push_str(&format!("{value}{}", &piece[name.len()..])),
            None => text.push_str(piece),
        }
    }
    text + comment
}
