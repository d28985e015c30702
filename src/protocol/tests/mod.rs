//! Checks of the protocol that need no GPU. `docs/protocol.md` says what each covers.

mod models;
mod properties;
mod ptx;
