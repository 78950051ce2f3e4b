//! Queues driven as the runtime drives them, with packets that need no kernel.

use super::*;
use crate::abi::hsa::{self, amd_queue_t};
use crate::memory::{Label, Mapping, PageTable};

const BASE: u64 = 0x10_0000;
/// Signals and data lie above the queues' own memory.
const DATA: u32 = 0x18_0000;
const RING_BYTES: u32 = 256;
const UNMAPPED: u32 = 0x4000_0000;

/// The first agent, with 1 MiB of memory at `BASE`.
#[derive(Clone, Copy)]
struct Bench {
    driver: &'static Driver,
    memory: &'static PageTable,
}

struct Producer {
    bench: Bench,
    queue: Arc<Queue>,
    id: u32,
    written: u64,
}

impl Bench {
    fn new() -> Self {
        let driver = Driver::for_test("large");
        let buffer = driver.pool.allocate(Label { size: 1 << 20, ..Label::default() }, None).unwrap();
        let memory = &driver.agents[0].memory;
        memory.map(BASE, Mapping { buffer, offset: 0, length: 1 << 20, writable: true }).unwrap();
        Self { driver, memory }
    }

    fn queue(self, queue_type: u32) -> Producer {
        let queues = &self.driver.queues;
        let page = BASE + 4096 * queues.by_id.lock().unwrap().len() as u64;
        let mut request = kfd::kfd_ioctl_create_queue_args {
            gpu_id: self.driver.agents[0].gpu_id,
            queue_type,
            read_pointer_address: page + offset_of!(amd_queue_t, read_dispatch_id) as u64,
            write_pointer_address: page + offset_of!(amd_queue_t, write_dispatch_id) as u64,
            ring_base_address: page + 1024,
            ring_size: RING_BYTES,
            ctx_save_restore_address: page + 2048,
            ..Default::default()
        };
        queues.create(self.driver, &mut request).unwrap();
        let queue = Arc::clone(&queues.by_id.lock().unwrap()[&request.queue_id].queue);
        Producer { bench: self, queue, id: request.queue_id, written: 0 }
    }

    fn aql(self) -> Producer {
        self.queue(kfd::KFD_IOC_QUEUE_TYPE_COMPUTE_AQL)
    }

    fn store(self, address: u64, words: &[u32]) {
        (address..).step_by(4).zip(words).for_each(|(at, &word)| self.memory.store_u32(at, word).unwrap());
    }

    fn signal(self, number: u32, value: u64) -> u32 {
        let signal = DATA + 64 * number;
        self.memory.store_u64(u64::from(signal) + 8, value).unwrap();
        signal
    }

    fn value(self, signal: u32) -> u64 {
        self.memory.load_u64(u64::from(signal) + 8).unwrap()
    }

    /// Returns once every queue has done all that it can.
    fn settle(self) {
        let queues = &self.driver.queues;
        let count = queues.by_id.lock().unwrap().len();
        until(|| queues.watcher.blocked() == count);
    }
}

impl Producer {
    fn write(&mut self, packet: [u32; 16]) {
        let layout = self.queue.layout;
        self.bench.store(layout.ring_base_address + self.written * 64 % u64::from(RING_BYTES), &packet);
        self.written += 1;
        self.bench.memory.store_u64(layout.write_pointer_address, self.written).unwrap();
    }

    fn submit(&mut self, packet: [u32; 16]) {
        self.write(packet);
        self.queue.doorbell.store(self.written - 1, Release);
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.bench.driver.queues.destroy(self.id).unwrap();
    }
}

fn until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(30), "the queue is stuck");
        std::thread::sleep(Duration::from_micros(100));
    }
}

fn barrier(kind: u32, waits: [u32; 2], completion: u32) -> [u32; 16] {
    [kind, 0, waits[0], 0, 0, 0, waits[1], 0, 0, 0, 0, 0, 0, 0, completion, 0]
}

fn marker(completion: u32) -> [u32; 16] {
    barrier(hsa::HSA_PACKET_TYPE_BARRIER_AND, [0, 0], completion)
}

#[test]
fn packets_wait_for_the_doorbell_whatever_order_it_is_rung_in() {
    let bench = Bench::new();
    let (mut queue, done) = (bench.aql(), bench.signal(0, 2));
    queue.write(marker(done));
    queue.write(marker(done));
    bench.settle();
    assert_eq!(bench.value(done), 2);
    queue.queue.doorbell.store(0, Release);
    until(|| bench.value(done) == 0);
}

#[test]
fn the_ring_wraps() {
    let bench = Bench::new();
    let (mut queue, done) = (bench.aql(), bench.signal(0, 10));
    for left in (0..10).rev() {
        queue.submit(marker(done));
        until(|| bench.value(done) == left);
    }
    assert_eq!(bench.memory.load_u64(queue.queue.layout.read_pointer_address), Ok(10));
}

#[test]
fn barriers_wait_for_all_or_any_while_other_queues_run() {
    let bench = Bench::new();
    let [mut all, mut any, mut other] = [(); 3].map(|()| bench.aql());
    let [first, second, all_done, any_done] = [0, 1, 2, 3].map(|number| bench.signal(number, 1));
    all.submit(barrier(hsa::HSA_PACKET_TYPE_BARRIER_AND, [first, second], all_done));
    any.submit(barrier(hsa::HSA_PACKET_TYPE_BARRIER_OR, [first, second], any_done));
    let mut after_releasing = |signal| {
        other.submit(marker(signal));
        bench.settle();
        [all_done, any_done].map(|signal| bench.value(signal))
    };
    assert_eq!([0, second, first].map(&mut after_releasing), [[1, 1], [1, 0], [0, 0]]);
}

#[test]
fn a_value_barrier_compares_masked_bits() {
    let bench = Bench::new();
    let (mut queue, watched, done) = (bench.aql(), bench.signal(0, 0xf4), bench.signal(1, 1));
    queue.submit([2 << 16, 0, watched, 0, 5, 0, 0xf, 0, hsa::HSA_SIGNAL_CONDITION_GTE, 0, 0, 0, 0, 0, done, 0]);
    bench.settle();
    assert_eq!(bench.value(done), 1);
    bench.signal(0, 5);
    until(|| bench.value(done) == 0);
}

#[test]
fn destroying_a_waiting_queue_leaves_its_packet_undone() {
    let bench = Bench::new();
    let (mut queue, never, done) = (bench.aql(), bench.signal(0, 1), bench.signal(1, 1));
    queue.submit(barrier(hsa::HSA_PACKET_TYPE_BARRIER_AND, [never, 0], done));
    bench.settle();
    drop(queue);
    assert_eq!(bench.value(done), 1);
}

#[test]
fn a_fault_reaches_the_memory_event() {
    let bench = Bench::new();
    let event_id = bench.driver.events.create(kfd::KFD_IOC_EVENT_MEMORY, true).unwrap();
    let mut queue = bench.aql();
    queue.submit(barrier(hsa::HSA_PACKET_TYPE_BARRIER_AND, [UNMAPPED, 0], 0));
    let mut waits = [kfd::kfd_event_data { event_id, ..Default::default() }];
    assert_eq!(bench.driver.events.wait(&mut waits, false, Duration::from_secs(30)), Ok(true));
    // SAFETY: a memory event delivers this member.
    let fault = unsafe { waits[0].__bindgen_anon_1.memory_exception_data };
    assert_eq!((fault.va, fault.gpu_id), (u64::from(UNMAPPED) + 8, bench.driver.agents[0].gpu_id));
    assert_eq!((fault.failure.NotPresent, fault.failure.ReadOnly), (1, 0));
}

#[test]
fn the_copy_engine_waits_copies_and_signals() {
    let bench = Bench::new();
    let (queue, gate, done) = (bench.queue(kfd::KFD_IOC_QUEUE_TYPE_SDMA), bench.signal(0, 1), bench.signal(1, 1));
    let (from, to) = (DATA + 1024, DATA + 2048);
    bench.store(from.into(), &[1, 2, 3, 4, 5, 6]);
    let packets: [&[u32]; 5] = [
        &[0xb000_0008, gate + 8, 0, 0, u32::MAX, 0],
        // Three words of 9, then the first word of the source over them.
        &[0x8000_000b, to, 0, 9, 8],
        &[1, 3, 0, from, 0, to, 0],
        // The last two columns of two rows of three words, packed.
        &[0x4000_0401, from, 0, 1, 2 << 13, 0, to + 16, 0, 0, 1 << 13, 0, 1 << 16 | 1, 0],
        &[47 << 25 | 10, done + 8, 0, u32::MAX, u32::MAX, 0, 0, 0],
    ];
    let words = packets.concat();
    bench.store(queue.queue.layout.ring_base_address, &words);
    queue.queue.doorbell.store(4 * words.len() as u64, Release);
    bench.settle();
    assert_eq!(bench.memory.load_u32(to.into()), Ok(0));
    bench.signal(0, 0);
    until(|| bench.value(done) == 0);
    let mut copied = [0; 9];
    bench.memory.load_words(to.into(), &mut copied).unwrap();
    assert_eq!(copied, [1, 9, 9, 0, 2, 3, 5, 6, 0]);
}
