//! Constants that decide only how fast the PTX is. The host never reads them, so they can change
//! without a new layout version.

constants! {
    /// How often a block checks its lease and the host's `stop` word.
    CHECK_PERIOD_NS = 64_000;

    /// How often a mailbox's reader polls the next cell alone, between two looks at both.
    MAILBOX_POLLS = 16;

    /// An asker sleeps this long between two polls for each other asker.
    PAUSE_NS = 48;
    /// Caps that backoff at 1 ms.
    MOST_PAUSES = 1_000_000 / PAUSE_NS;
    /// How many times as often an asker tries to lock a port, which costs the link nothing.
    LOCK_TRIES = 4;
    /// How many askers at a time may take the fast path of `lone_call.ptx`. Each of its polls reads
    /// five lines.
    LONE_ASKERS = 4;
    /// How many polls the fast path makes before it falls back to the slow one.
    LONE_POLLS = 4;
    /// How many clock cycles the delay before its first poll grows by after a miss.
    DELAY_PENALTY = 96;
    /// How many it shrinks by after a hit.
    DELAY_REWARD = 8;
    /// The longest such delay, in clock cycles.
    LONGEST_DELAY = 2048;

    /// For how many clock cycles after a sign of a backlog the call loop's warps stay spread out.
    SPREAD_CYCLES = 20_000;
    /// How often such a warp looks for its turn before it starts to check the lease too.
    TURN_SPINS = 200;

    /// How many of a caller's workers poll the link between two calls.
    NEAR_TURNS = 3;
    /// After this many looks that found nothing, only the worker whose turn is next does.
    QUIET_LOOKS = 16;
    /// A worker that is further back polls once in this time for each turn of its distance.
    FAR_POLL_NS = 8000;
    /// Between two reads of the front, it sleeps this long for each turn that it is too far back.
    NAP_NS = 41;
    /// Caps that nap at this many turns.
    NAP_TURNS = 128;
    /// For how many clock cycles a worker whose turn is near polls between two checks.
    WORKER_POLL_CYCLES = 20_000;

    /// For how many clock cycles the wide loops poll between two calls of `pinring_check_wait`.
    WIDE_POLL_CYCLES = 50_000;
    /// The most slots that the stream loop takes at once.
    STREAM_WINDOW = 128;
    /// After how many clock cycles the stream loop cuts a batch short, to keep within its lease.
    BATCH_CYCLES = 350_000;
    /// The most results that a pool's collector publishes at once.
    POOL_WINDOW = 1024;
}
