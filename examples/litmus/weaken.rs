//! Takes one ordering out of a PTX module.

use std::fmt;

/// One end of an edge: the routine that has it, and the edge's name.
#[derive(Clone, Copy)]
pub enum Cut {
    Acquire(&'static str, &'static str),
    Release(&'static str, &'static str),
    Fence(&'static str, &'static str),
}

impl Cut {
    fn parts(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Acquire(routine, edge) => (routine, edge, "acquire"),
            Self::Release(routine, edge) => (routine, edge, "release"),
            Self::Fence(routine, edge) => (routine, edge, "fence"),
        }
    }

    /// `text` with that access relaxed, or that fence deleted.
    pub fn apply(self, text: &str) -> Result<String, String> {
        let (routine, edge, kind) = self.parts();
        let (heading, strong) = (format!("{routine}("), format!(".{kind}.sys"));
        let (mut copy, mut is_inside, mut has_cut) = (String::new(), false, false);
        for line in text.lines() {
            let (code, comment) = line.split_once("//").unwrap_or((line, ""));
            is_inside |= code.split_whitespace().any(|word| word.starts_with(&heading));
            is_inside &= !code.starts_with('}');
            let is_marked = is_inside && comment.trim_start().starts_with(edge);
            if is_marked && code.contains(&strong) {
                copy += &line.replace(&strong, ".relaxed.sys");
                has_cut = true;
            } else if is_marked && code.contains("fence.") && kind != "acquire" {
                has_cut = true;
            } else {
                copy += line;
            }
            copy.push('\n');
        }
        has_cut.then_some(copy).ok_or(format!("{routine} has no {kind} that is marked {edge}"))
    }
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (routine, edge, kind) = self.parts();
        write!(f, "no {edge} {kind} in {routine}")
    }
}
