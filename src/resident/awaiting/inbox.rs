//! How futures reach the watcher, which may be spinning, asleep, or about to sleep.
//!
//! ```text
//! a future                                 the watcher
//! push, and store has_news                 store is_asleep
//! fence(SeqCst)                ROUSE       fence(SeqCst)                ROUSE
//! if is_asleep: unpark it                  unless has_news: park
//! ```
//!
//! Each side stores and then loads, as in PARK. Whichever fence comes first, the watcher sees the
//! news or the future sees it asleep. The flags let a spinning watcher leave the mutex alone, or
//! executors would often have to sleep on it. `tests/internals/models/inbox.rs` explores this file
//! under loom.

use super::sync::{AtomicBool, Mutex, fence};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

pub(super) struct Inbox<T> {
    items: Mutex<Vec<T>>,
    /// Whether there are items. It is written under the mutex.
    has_news: AtomicBool,
    is_asleep: AtomicBool,
}

impl<T> Inbox<T> {
    pub fn new() -> Self {
        let [has_news, is_asleep] = [false; 2].map(AtomicBool::new);
        Self { items: Mutex::new(Vec::new()), has_news, is_asleep }
    }

    /// Adds an item, and calls `unpark` if the watcher might not see it otherwise.
    pub fn post(&self, item: T, unpark: impl FnOnce()) {
        self.with_items(|items| items.push(item));
        fence(SeqCst); // ROUSE
        if self.is_asleep.load(Relaxed) {
            unpark();
        }
    }

    /// Moves the items to `all`. It may miss one that is just being posted.
    pub fn collect(&self, all: &mut Vec<T>) {
        if self.has_news.load(Relaxed) {
            self.with_items(|items| all.append(items));
        }
    }

    /// Calls `park`, unless there is an item that no `unpark` will follow.
    pub fn sleep(&self, park: impl FnOnce()) {
        self.is_asleep.store(true, Relaxed);
        fence(SeqCst); // ROUSE
        if !self.has_news.load(Relaxed) {
            park();
        }
        self.is_asleep.store(false, Relaxed);
    }

    fn with_items(&self, change: impl FnOnce(&mut Vec<T>)) {
        let mut items = self.items.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut items);
        self.has_news.store(!items.is_empty(), Relaxed);
    }
}
