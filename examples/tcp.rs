//! Reads a TCP connection straight into the slots, and has a kernel checksum each chunk that arrives.
//! The stream may be of any length: it goes through 1 MiB of pinned and 4 MiB of device memory.
//!
//! `cargo run --release --example tcp [PORT]`. With a port it waits on 127.0.0.1 for a sender of
//! yours, such as `nc -N 127.0.0.1 PORT < FILE`. With none it starts its own.

mod common;

use pinring::loopback::{Block, Loopback};
use pinring::{Grid, Slots, View};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::ExitCode;
use std::time::Instant;
use std::{env, thread};

const CHUNK_BYTES: usize = 1 << 20;

fn main() -> ExitCode {
    common::report("tcp", run())
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let usage = "usage: tcp [PORT], with a port from 0 to 65535";
    let port = match &env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [] => None,
        [port] => Some(port.to_string_lossy().parse::<u16>().map_err(|_| usage)?),
        _ => return Err(usage.into()),
    };
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port.unwrap_or(0)));
    let listener = TcpListener::bind(address)
        .map_err(|error| format!("cannot listen on {address}: {error}"))?;

    let gpu = common::open(stand_in);
    let checksum = gpu.load(include_str!("tcp.ptx"))?.function("checksum")?;
    let (stream, total) = (gpu.stream()?, gpu.zeros::<u64>(1)?);
    let slots = Slots { count: 16, len: 64 << 10 };
    let mut feed = gpu.feed(gpu.zeros::<u8>(4 * CHUNK_BYTES)?, CHUNK_BYTES, slots)?;

    let (address, rounds) = (listener.local_addr()?, common::scale(&gpu, 2500, 100));
    println!("Listening on {address}.");
    let sender = port.is_none().then(|| TcpStream::connect(address)).transpose()?;
    let sender = sender.map(|socket| thread::spawn(move || send(socket, rounds)));
    let mut socket = Tallied { socket: listener.accept()?.0, tally: Tally::default() };

    let (start, mut offset, mut is_open) = (Instant::now(), 0, true);
    while is_open {
        is_open = feed.read_from(&mut socket)? > 0;
        if !is_open {
            feed.end_chunk()?;
        }
        while let Some(chunk) = feed.next_chunk()? {
            let args = (chunk.view(), offset, total.view());
            // SAFETY: the arguments match. The chunk is left alone until the event, and `total` until
            // the feed has waited for every event.
            unsafe { checksum.launch(&stream, Grid::new(32, 256), args) }?;
            offset += chunk.view().len() as u64;
            chunk.hand_back(stream.record()?);
        }
    }
    feed.finish()?;
    let seconds = start.elapsed().as_secs_f64();

    let on_device = Tally { bytes: offset, sum: total.to_vec()?[0] };
    let on_host = match sender {
        Some(sender) => sender.join().expect("the sender panicked")?,
        None => socket.tally,
    };
    if on_device != on_host {
        return Err(format!("the device has {on_device:?}, and the host {on_host:?}").into());
    }
    let (rate, label) =
        (offset as f64 / seconds / 1e6, common::scale(&gpu, "", " on the loopback"));
    println!("{offset} bytes arrived at {rate:.0} MB/s{label}.");
    println!("The kernel's checksum is {:#x}, as on the CPU.", on_device.sum);
    Ok(())
}

/// The length of a stream so far, and the checksum that `tcp.ptx` defines.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Tally {
    bytes: u64,
    sum: u64,
}

impl Tally {
    fn add(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.bytes += 1;
            self.sum = self.sum.wrapping_add((u64::from(byte) + 1).wrapping_mul(self.bytes));
        }
    }
}

/// A socket that keeps the host's own tally of what is read from it.
struct Tallied {
    socket: TcpStream,
    tally: Tally,
}

impl Read for Tallied {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.socket.read(bytes).inspect(|&read| self.tally.add(&bytes[..read]))
    }
}

/// Writes a block whose length suits neither a slot nor a chunk, again and again.
fn send(mut socket: TcpStream, rounds: usize) -> io::Result<Tally> {
    let block: Vec<_> = (0..100_003u32).map(|k| (k.wrapping_mul(k) >> 7) as u8).collect();
    let mut tally = Tally::default();
    for _ in 0..rounds {
        socket.write_all(&block)?;
        tally.add(&block);
    }
    Ok(tally)
}

fn stand_in(loopback: Loopback) -> Loopback {
    let checksum = |block: &mut Block, (chunk, offset, total): (View<u8>, u64, View<u64>)| {
        if block.index() == [0; 3] {
            // SAFETY: both views are lent to the launch, and one block does all the work.
            let (chunk, total) = unsafe { (block.slice(chunk, ..), block.slice_mut(total, ..)) };
            let mut tally = Tally { bytes: offset, sum: total[0] };
            tally.add(chunk);
            total[0] = tally.sum;
        }
    };
    // SAFETY: those are the kernel's parameters.
    unsafe { loopback.kernel("checksum", checksum) }
}
