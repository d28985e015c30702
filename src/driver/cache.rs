//! What a higher layer keeps with a context from one call to the next.
//!
//! Every handle holds its context. If a cached handle's context also held the cache, neither would
//! ever be freed. So cached handles are made from a *bare* context, which shares everything but the
//! cache. The cache is dropped with the last context that is not bare, and the driver's context
//! after it.

use super::context::Shared;
use super::lock;
use crate::{Context, Driver};
use std::any::Any;
use std::sync::{Arc, OnceLock};

/// What the program's handles of a context share, and nothing else holds.
pub(super) struct Cache {
    driver: Driver,
    contents: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Drop for Cache {
    /// Frees the context's spares, which were kept only while it had a handle.
    fn drop(&mut self) {
        if self.driver.check_process().is_ok() {
            self.driver.0.gate.make_due_frees();
        }
    }
}

impl Context {
    /// A handle for the program, which joins the cache of the others if there are any.
    pub(super) fn with_cache(driver: &Driver, shared: Arc<Shared>) -> Self {
        let mut current = lock(&shared.cache);
        let empty = || Arc::new(Cache { driver: driver.clone(), contents: OnceLock::new() });
        let cache = current.upgrade().unwrap_or_else(empty);
        *current = Arc::downgrade(&cache);
        drop(current);
        Self(shared, Some(cache))
    }

    /// The same context, for a handle that the cache may come to own. The program never gets one.
    pub(crate) fn bare(&self) -> Self {
        Self(self.0.clone(), None)
    }

    /// The cache, whose type this layer does not know.
    pub(crate) fn cache<C: Default + Send + Sync + 'static>(&self) -> &C {
        let cache = &self.1.as_ref().expect("a bare context has no cache").contents;
        cache.get_or_init(|| Box::new(C::default())).downcast_ref().expect("there is one type")
    }
}
