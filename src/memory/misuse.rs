//! Misuses that must not compile.
