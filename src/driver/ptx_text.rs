//! The little that this crate reads of PTX text for itself.

use crate::{Error, Result};
use std::ffi::CString;

/// PTX as the driver takes it. The driver guesses an image's format and trusts the offsets in a
/// binary one, so nothing that could pass for binary gets through.
pub(super) fn source(ptx: &str) -> Result<CString> {
    let is_text =
        ptx.starts_with(|first: char| first.is_ascii_whitespace() || "/.".contains(first));
    CString::new(ptx.trim_end_matches('\0')).ok().filter(|_| is_text).ok_or(Error::Unsupported {
        reason: "this is not PTX text, which starts with a comment or `.version` and holds no NUL",
    })
}

/// The name that follows each use of `directive`, outside line comments.
pub(crate) fn operands<'a>(text: &'a str, directive: &'a str) -> impl Iterator<Item = &'a str> {
    uses(text, directive).map(|(_, name)| name)
}

/// For each use of `directive`: what stands before it on its line, and the name that follows it.
fn uses<'a>(text: &'a str, directive: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let ends_name = |next: char| next.is_whitespace() || "(;".contains(next);
    text.match_indices(directive).filter_map(move |(at, _)| {
        let (before, after) = (text[..at].rsplit('\n').next()?, &text[at + directive.len()..]);
        if before.contains("//") || !after.starts_with(ends_name) {
            return None;
        }
        // A function's result comes before its name.
        let result = after.trim_start().strip_prefix('(').and_then(|rest| rest.split_once(')'));
        let name = result.map_or(after, |(_, rest)| rest).trim_start().split(ends_name).next()?;
        Some((before, name))
    })
}

/// Fails if a function of this crate's is declared and not defined. The driver's linker reports that
/// only while no other module in the context has one of that name, such as another handler.
pub(super) fn check_defined(modules: &[&str]) -> Result<()> {
    let functions = || modules.iter().flat_map(|ptx| uses(ptx, ".func"));
    let is_extern = |before: &str| before.contains(".extern");
    let is_defined = |name| functions().any(|other| other.1 == name && !is_extern(other.0));
    let mut needed =
        functions().filter(|(before, name)| is_extern(before) && name.starts_with("pinring_"));
    needed.find(|(_, name)| !is_defined(*name)).map_or(Ok(()), |(_, name)| {
        let log = format!("Undefined reference to '{name}': none of the modules given defines it");
        Err(Error::Compile { cause: Box::new(Error::NotFound { name: name.into() }), log })
    })
}

#[test]
fn finds_names_however_they_are_laid_out() {
    let text = ".extern .func  (.param .b32 r) one\n(\n);\n// .func two()\n.visible .func three(.reg .b32 %a)\n\
                .func(.reg .b32 %r)\nfour() {} .function five .func six;";
    assert_eq!(operands(text, ".func").collect::<Vec<_>>(), ["one", "three", "four", "six"]);
}
