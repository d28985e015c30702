//! Making one module of several, so that ptxas sees the whole program.

use super::text::{Routine, ascii, is_ours, routines, tokens};
use std::collections::HashMap;
use std::ops::Range;

/// An edit stands as `{OPEN}old text{CLOSE}new text{END}`. So no line moves, and the edit can be undone.
const OPEN: &str = "/*joined: ";
const CLOSE: &str = " */";
const END: &str = "/**/";

const HEADERS: [&str; 3] = [".version", ".target", ".address_size"];
const BOUNDS: [&str; 4] = [".maxntid", ".reqntid", ".maxnreg", ".minnctapersm"];

/// Joins relocatable PTX modules into the text of one that stands alone, for `cuModuleLoadData` or ptxas.
///
/// Calls between separately compiled modules follow a calling convention, and ptxas then serialises
/// `wgmma` and drops `setmaxnreg`. In one module it does not. [`Context::link`](crate::Context::link)
/// does this for you.
///
/// The crate's module goes last. So the first of yours keeps its line numbers, and it gives the result its
/// `.target`. `registers` is asked for a bound for each kernel that states none of its own. Without one, a
/// kernel can take its functions' registers on top of its own.
///
/// Nothing is checked. ptxas takes an `.extern` variable for any earlier one of that name, even another module's
/// private one, or else for a new one. The result does not compile if two modules define a variable or a private
/// function of one name, or if the first is for a target before sm_70.
///
/// ```
/// # const MY_HANDLER: &str = ".version 8.0 .target sm_90 .visible .func pinring_wide_handler() {}";
/// use pinring::ptx;
///
/// let whole = ptx::join(&[ptx::WIDE_LOOP, MY_HANDLER], |_kernel| Some(64));
/// assert!(whole.starts_with(".version 8.0 .target sm_90"));
/// ```
pub fn join(modules: &[&str], mut registers: impl FnMut(&str) -> Option<u32>) -> String {
    let mut texts: Vec<_> = modules.iter().map(|ptx| ascii(ptx)).collect();
    texts.sort_by_cached_key(|text| is_ours(text));
    let parsed: Vec<Vec<_>> = texts.iter().map(|text| routines(text).collect()).collect();
    let chosen = chosen_definitions(&parsed);
    let mut whole = header_for(&texts);
    for (own, text) in texts.iter().enumerate() {
        let mut edits: Vec<_> = headers(text).map(|span| (span, String::new())).collect();
        for routine in &parsed[own] {
            let elsewhere = chosen.get(routine.name).filter(|(module, _)| *module != own);
            match (routine, elsewhere) {
                // What another module defines is declared as that one has it, unless it has come already.
                (Routine { linkage: ".extern" | ".weak", .. }, Some(&(module, definition))) => {
                    let declaration = (module > own).then(|| declare(&texts[module], definition));
                    edits.push((routine.span.clone(), declaration.unwrap_or_default()));
                }
                (&Routine { is_kernel: true, body: Some(body), name, .. }, _) => {
                    let head = &text[routine.span.start..body];
                    let is_free = !tokens(head).any(|token| BOUNDS.contains(&token.1));
                    let bound = is_free.then(|| registers(name)).flatten();
                    edits.extend(bound.map(|bound| (body..body, format!(".maxnreg {bound} "))));
                }
                _ => {}
            }
        }
        edits.sort_by_key(|(span, _)| span.start);
        let mut copied = 0;
        for (span, new) in edits {
            // Spans overlap only in text that is no PTX.
            let Some(kept) = text.get(copied..span.start) else { continue };
            let old = text[span.clone()].replace("*/", r"*\/");
            whole.extend([kept, OPEN, &old, CLOSE, &new, END]);
            copied = span.end;
        }
        whole.extend([&text[copied..], "\n"]);
    }
    whole
}

/// A text that holds each of the modules that `text` was joined from, as it was.
pub(crate) fn undo_join(text: &str) -> String {
    let mut parts = text.split(OPEN);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |undone, part| {
        let (old, rest) = part.split_once(CLOSE).unwrap_or(("", part));
        undone + &old.replace(r"*\/", "*/") + rest.split_once(END).map_or(rest, |parts| parts.1)
    })
}

/// For each shared name, the definition that a linker would choose, after the index of its module.
fn chosen_definitions<'a>(
    parsed: &'a [Vec<Routine<'a>>],
) -> HashMap<&'a str, (usize, &'a Routine<'a>)> {
    let mut chosen = HashMap::new();
    for linkage in [".visible", ".weak"] {
        for (module, routines) in parsed.iter().enumerate() {
            for one in routines.iter().filter(|one| one.linkage == linkage && one.body.is_some()) {
                chosen.entry(one.name).or_insert((module, one));
            }
        }
    }
    chosen
}

/// A declaration, on one line, of a function that `text` defines.
fn declare(text: &str, definition: &Routine) -> String {
    let head = &text[definition.span.start..definition.body.unwrap_or(definition.span.end)];
    tokens(head).flat_map(|token| [token.1, " "]).chain([";"]).collect()
}

/// Where `text` has the directives that a module starts with, and may have only once.
fn headers(text: &str) -> impl Iterator<Item = Range<usize>> {
    let is_operand = |token: &(usize, &str)| {
        !token.1.strip_prefix(['.', '#']).is_some_and(|name| name.starts_with(char::is_alphabetic))
    };
    tokens(text).take(24).filter(|token| HEADERS.contains(&token.1)).map(move |(start, name)| {
        let (at, last) =
            tokens(&text[start..]).skip(1).take_while(is_operand).last().unwrap_or((0, name));
        start..start + at + last.len()
    })
}

/// The highest `.version` of the modules, and the first one's other directives, on one line.
fn header_for(texts: &[String]) -> String {
    let operands = |text: &str, directive: &str| {
        let found = headers(text).find_map(|span| text[span].strip_prefix(directive))?;
        Some(tokens(found).map(|token| token.1).collect::<String>())
    };
    let number = |version: &String| {
        version.split('.').map(str::parse::<u32>).map_while(Result::ok).collect::<Vec<_>>()
    };
    let version = texts.iter().filter_map(|text| operands(text, HEADERS[0])).max_by_key(number);
    let first = |directive| texts.iter().find_map(|text| operands(text, directive));
    let values = [version, first(HEADERS[1]), first(HEADERS[2])];
    let present = HEADERS.iter().zip(values).filter_map(|(name, value)| Some((name, value?)));
    present.map(|(name, value)| format!("{name} {value} ")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const USER: &str = ".version 6.0\n.target sm_90a, debug // a note\n.address_size 64\n\
        .extern .func (.param .b32 r) helper\n(.param .b32 a /* unused */);\n\
        .extern .func vprintf();\n\
        .visible .func hook() { ret; }\n\
        .weak .func twin() { /* mine */ }\n\
        .visible .entry free() { }\n\
        .visible .entry bounded() .maxntid 128 { }\n";
    const LIBRARY: &str = ".version 6.3\n.target sm_70\n.address_size 64\n\
        .extern .func hook();\n\
        .weak .func twin() { trap; }\n\
        .visible .func (.reg .b32 %r)\nhelper(.reg .b32 %a) // why\n{ ret; }\n";

    fn code(text: &str) -> String {
        tokens(text).map(|token| token.1).collect()
    }

    #[test]
    fn each_name_is_declared_before_its_use_and_defined_once() {
        let expected = ".version 6.3 .target sm_90a, debug .address_size 64 \
            .visible .func (.reg .b32 %r) helper(.reg .b32 %a); .extern .func vprintf(); \
            .visible .func hook() { ret; } .weak .func twin() {} \
            .visible .entry free() .maxnreg 40 {} .visible .entry bounded() .maxntid 128 {} \
            .visible .func (.reg .b32 %r) helper(.reg .b32 %a) { ret; }";
        assert_eq!(code(&join(&[USER, LIBRARY], |_| Some(40))), code(expected));
    }

    #[test]
    fn a_strong_definition_replaces_an_earlier_weak_one() {
        let whole = join(&[".weak .func f() { trap; }", ".visible .func f() { ret; }"], |_| None);
        assert_eq!(code(&whole), code(".visible .func f(); .visible .func f() { ret; }"));
    }

    #[test]
    fn a_line_for_the_preprocessor_is_no_operand() {
        let whole = join(&[".version 8.0\n#line 7\n"], |_| None);
        assert!(whole.ends_with("\n#line 7\n\n"), "{whole}");
    }

    #[test]
    fn versions_compare_as_numbers() {
        assert_eq!(code(&join(&[".version 9.2", ".version 10.0"], |_| None)), ".version10.0");
    }

    #[test]
    fn no_line_moves_and_the_modules_can_be_had_back() {
        let saved = format!("\u{feff}{}\0", USER.replace('\n', "\r\n"));
        for user in [USER, &saved] {
            let whole = join(&[user, LIBRARY], |_| Some(40));
            let line_of = |text: &str| text.lines().position(|line| line.contains("bounded"));
            assert_eq!(line_of(&whole), line_of(user));
            assert!(undo_join(&whole).ends_with(&format!("{}\n{LIBRARY}\n", ascii(user))));
        }
    }

    #[test]
    fn text_that_is_cut_anywhere_is_joined_without_a_panic() {
        for end in 0..USER.len() {
            assert!(join(&[&USER[..end], &USER[end..], LIBRARY], |_| Some(40)).contains("// why"));
        }
    }
}
