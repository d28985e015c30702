//! The workloads that are repeated, by name. Each baseline comes before what is held against it.

use super::calls::{self, WORDS};
use super::data::Memory::{Pageable, Pinned};
use super::stream::{self, SLOT};
use super::{Load, Result, Rig, Trial, events, flag, launches, memcpy, memory, rings, sums};

/// A name, the scorecard's groups that need it, and how to set it up.
pub type Rate = (&'static str, &'static str, fn(&mut Rig) -> Result<Load<'_>>);

pub const RATES: &[Rate] = &[
    ("memcpy.pinned.up", "stream memory", |rig| memcpy::up(rig, Pinned)),
    ("memcpy.pinned.down", "stream", |rig| memcpy::down(rig, Pinned)),
    ("memcpy.pageable.up", "stream", |rig| memcpy::up(rig, Pageable)),
    ("memcpy.pageable.down", "stream", |rig| memcpy::down(rig, Pageable)),
    ("memcpy.staged.2m", "stream", memcpy::staged_2m),
    ("memcpy.staged.4k", "stream", memcpy::staged_4k),
    ("memcpy.staged.64b", "stream", memcpy::staged_64b),
    ("up.in_place", "stream", |rig| stream::up_in_place(rig, SLOT)),
    ("up.misaligned", "stream", |rig| stream::up_in_place(rig, SLOT - 3)),
    ("down.in_place", "stream", stream::down_in_place),
    ("up.pageable", "stream", stream::up_pageable),
    ("down.pageable", "stream", stream::down_pageable),
    ("up.slice", "stream", stream::up_slice),
    ("down.slice", "stream", stream::down_slice),
    ("up.one_thread", "stream", stream::up_one_thread),
    ("up.64b", "stream", stream::up_64b),
    ("up.4k", "stream kernels", stream::up_4k),
    ("handler.4k", "kernels", sums::handler_4k),
    ("events.release_each", "latency", events::release_each),
    ("events", "latency", events::emitted),
    ("zero_copy", "memory", memory::zero_copy),
    ("tiles", "memory", memory::tiles),
];

/// How much of a round trip's distribution the scorecard gives.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Median,
    Percentiles,
    /// The percentiles, and again with a pause before each round.
    AlsoPaused,
}

pub type RoundTrip = (&'static str, &'static str, Detail, fn(&mut Rig) -> Result<Trial<'_>>);

/// Messages have 64 bytes each way, unless the name gives another size.
pub const ROUND_TRIPS: &[RoundTrip] = &[
    ("flag", "latency", Detail::AlsoPaused, flag::flag),
    ("call", "latency kernels", Detail::AlsoPaused, calls::call::<WORDS>),
    ("handler", "kernels", Detail::Percentiles, calls::handler),
    ("slot", "latency", Detail::Percentiles, |rig| rings::slot(rig, 64)),
    ("signal", "latency", Detail::Percentiles, rings::signal),
    ("launch.back_to_back", "latency", Detail::Median, |rig| {
        launches::empty(rig, rig.gpu.stream()?)
    }),
    ("copy_launch_copy", "latency", Detail::Percentiles, launches::copy_launch_copy),
    ("graph", "latency", Detail::Percentiles, launches::graph),
    ("call.4b", "latency", Detail::Median, calls::call::<1>),
    ("call.32b", "latency", Detail::Median, calls::call::<8>),
    ("call.128b", "latency", Detail::Median, calls::call::<32>),
    ("slot.8b", "latency", Detail::Median, |rig| rings::slot(rig, 8)),
    ("slot.512b", "latency", Detail::Median, |rig| rings::slot(rig, 512)),
    ("slot.4k", "latency", Detail::Median, |rig| rings::slot(rig, 4 << 10)),
    ("slot.64k", "latency", Detail::Median, |rig| rings::slot(rig, 64 << 10)),
];
