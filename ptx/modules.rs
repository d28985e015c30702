//! Which files of this folder make up each module, and how their text is joined.
//!
//! `build.rs` and the simulator both include this file, beside `src/protocol/layout.rs`.

use super::layout;

/// What every module starts with.
pub const HEADER: &str = ".version 6.3\n.target sm_70\n.address_size 64\n";

const LIBRARY: &[&str] = &[
    "life",
    "slots_in",
    "slots_out",
    "widths",
    "emit",
    "block",
    "batch",
    "signal",
    "words",
    "host_calls",
    "lone_call",
];
const WIDE: &[&str] = &["wide_handler", "wide_loop", "grid_loop"];
const POOL: &[&str] = &["pool_poller", "pool_worker", "pool_collector", "pool_loop"];

/// Each module's name, and the files that it is made of, without `.ptx`.
pub fn all() -> [(&'static str, Vec<&'static str>); 6] {
    [
        ("library", LIBRARY.to_vec()),
        ("call_loop", [LIBRARY, &["hook", "call_loop"]].concat()),
        ("wide_loop", [LIBRARY, &["hook", "grid", "cells"], WIDE].concat()),
        ("stream_loop", [LIBRARY, &["hook", "stream_handler", "warm", "stream_loop"]].concat()),
        ("pool_loop", [LIBRARY, &["hook", "stream_handler", "warm", "grid"], POOL].concat()),
        (
            "built_in",
            vec![
                "life",
                "widths",
                "transfer",
                "upload",
                "download",
                "hook",
                "echo",
                "warm",
                "stream_loop",
            ],
        ),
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
