//! Events: the interrupts that host threads sleep on.
//!
//! An event's age counts how often it was set. A waiter passes the age that it last saw, so it
//! misses nothing when another waiter has reset the event first.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use nix::errno::Errno;

use crate::abi::kfd;

#[derive(Default)]
pub struct Events(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_id: HashMap<u32, Event>,
    /// Signal events are numbered by their slot in the runtime's mailbox page, from 1.
    used_slots: u32,
    free_slots: Vec<u32>,
    other_events: u32,
}

struct Event {
    kind: u32,
    auto_reset: bool,
    signaled: bool,
    age: u64,
    fault: kfd::kfd_hsa_memory_exception_data,
    waiters: Vec<Arc<Condvar>>,
}

impl Event {
    fn set(&mut self) {
        self.signaled = !self.auto_reset || self.waiters.is_empty();
        self.age += 1;
        self.wake();
    }

    fn wake(&self) {
        self.waiters.iter().for_each(|waiter| waiter.notify_one());
    }

    /// The age that the event must have left behind for this wait to end.
    fn begin_wait(&mut self, request: &kfd::kfd_event_data, waiter: &Arc<Condvar>) -> u64 {
        // SAFETY: all members of the union are plain integers.
        let seen = unsafe { request.__bindgen_anon_1.signal_event_data.last_event_age };
        let missed = self.kind == kfd::KFD_IOC_EVENT_SIGNAL && seen != 0 && seen != self.age;
        let stale = if self.signaled || missed { 0 } else { self.age };
        self.signaled &= !self.auto_reset;
        self.waiters.push(Arc::clone(waiter));
        stale
    }

    fn deliver(&self, request: &mut kfd::kfd_event_data) {
        let data = &mut request.__bindgen_anon_1;
        if self.kind == kfd::KFD_IOC_EVENT_MEMORY {
            data.memory_exception_data = self.fault;
        // SAFETY: as in `begin_wait`.
        } else if unsafe { data.signal_event_data.last_event_age } != 0 {
            data.signal_event_data.last_event_age = self.age;
        }
    }
}

impl Events {
    pub fn create(&self, kind: u32, auto_reset: bool) -> Result<u32, Errno> {
        let mut table = self.0.lock().unwrap();
        let id = if kind != kfd::KFD_IOC_EVENT_SIGNAL {
            table.other_events += 1;
            kfd::KFD_SIGNAL_EVENT_LIMIT + table.other_events
        } else if let Some(slot) = table.free_slots.pop() {
            slot
        } else if table.used_slots + 1 < kfd::KFD_SIGNAL_EVENT_LIMIT {
            table.used_slots += 1;
            table.used_slots
        } else {
            return Err(Errno::ENOSPC);
        };
        let event = Event { kind, auto_reset, signaled: false, age: 1, fault: Default::default(), waiters: Vec::new() };
        table.by_id.insert(id, event);
        Ok(id)
    }

    pub fn destroy(&self, id: u32) -> Result<(), Errno> {
        let mut table = self.0.lock().unwrap();
        table.by_id.remove(&id).ok_or(Errno::EINVAL)?.wake();
        if id < kfd::KFD_SIGNAL_EVENT_LIMIT {
            table.free_slots.push(id);
        }
        Ok(())
    }

    pub fn set(&self, id: u32) -> Result<(), Errno> {
        self.0.lock().unwrap().by_id.get_mut(&id).map(Event::set).ok_or(Errno::EINVAL)
    }

    pub fn reset(&self, id: u32) -> Result<(), Errno> {
        self.0.lock().unwrap().by_id.get_mut(&id).ok_or(Errno::EINVAL)?.signaled = false;
        Ok(())
    }

    /// An interrupt from an agent. It may name an event that is already gone.
    pub fn interrupt(&self, id: u32) {
        let _ = self.set(id);
    }

    /// Returns whether the runtime has an event to receive the fault.
    pub fn raise_fault(&self, fault: kfd::kfd_hsa_memory_exception_data) -> bool {
        let mut table = self.0.lock().unwrap();
        let mut received = false;
        for event in table.by_id.values_mut().filter(|event| event.kind == kfd::KFD_IOC_EVENT_MEMORY) {
            event.fault = fault;
            event.set();
            received = true;
        }
        received
    }

    /// Returns whether the wait ended before its timeout.
    pub fn wait(&self, requests: &mut [kfd::kfd_event_data], all: bool, timeout: Duration) -> Result<bool, Errno> {
        let (deadline, waiter) = (Instant::now() + timeout, Arc::new(Condvar::new()));
        let mut table = self.0.lock().unwrap();
        if !requests.iter().all(|request| table.by_id.contains_key(&request.event_id)) {
            return Err(Errno::EINVAL);
        }
        let stale_ages: Vec<u64> = requests
            .iter()
            .filter_map(|request| Some(table.by_id.get_mut(&request.event_id)?.begin_wait(request, &waiter)))
            .collect();
        let needed = if all { requests.len() } else { 1 };
        let outcome = loop {
            let fired: Option<usize> = (requests.iter().zip(&stale_ages))
                .map(|(request, &stale)| Some(usize::from(table.by_id.get(&request.event_id)?.age != stale)))
                .sum();
            let left = deadline.saturating_duration_since(Instant::now());
            match fired {
                None => break Err(Errno::EIO),
                Some(fired) if fired >= needed => break Ok(true),
                Some(_) if left.is_zero() => break Ok(false),
                Some(_) => table = waiter.wait_timeout(table, left).unwrap().0,
            }
        };
        for (request, stale) in requests.iter_mut().zip(stale_ages) {
            if let Some(event) = table.by_id.get_mut(&request.event_id) {
                event.waiters.retain(|other| !Arc::ptr_eq(other, &waiter));
                if outcome == Ok(true) && event.age != stale {
                    event.deliver(request);
                }
            }
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    fn request(event_id: u32, last_event_age: u64) -> kfd::kfd_event_data {
        let mut request = kfd::kfd_event_data { event_id, ..Default::default() };
        request.__bindgen_anon_1.signal_event_data.last_event_age = last_event_age;
        request
    }

    fn signal(events: &Events) -> u32 {
        events.create(kfd::KFD_IOC_EVENT_SIGNAL, true).unwrap()
    }

    #[test]
    fn ages_let_every_waiter_see_a_set_exactly_once() {
        let events = Events::default();
        let id = signal(&events);
        events.set(id).unwrap();
        for mut waiter in [[request(id, 1)]; 2] {
            assert_eq!(events.wait(&mut waiter, false, Duration::ZERO), Ok(true));
            assert_eq!(events.wait(&mut waiter, false, Duration::ZERO), Ok(false));
        }
    }

    #[test]
    fn a_wait_for_all_needs_all() {
        let events = Events::default();
        let ids = [signal(&events), signal(&events)];
        let mut requests = ids.map(|id| request(id, 1));
        events.set(ids[0]).unwrap();
        assert_eq!(events.wait(&mut requests, true, Duration::ZERO), Ok(false));
        events.set(ids[1]).unwrap();
        assert_eq!(events.wait(&mut requests, true, Duration::ZERO), Ok(true));
    }

    #[test]
    fn a_sleeper_wakes_when_its_event_is_set_or_destroyed() {
        let events = Events::default();
        let outcome = |action: fn(&Events, u32) -> Result<(), Errno>| {
            let id = signal(&events);
            std::thread::scope(|scope| {
                let sleeper = scope.spawn(|| events.wait(&mut [request(id, 1)], false, LONG));
                while events.0.lock().unwrap().by_id[&id].waiters.is_empty() {
                    std::thread::yield_now();
                }
                action(&events, id).unwrap();
                sleeper.join().unwrap()
            })
        };
        assert_eq!(outcome(Events::set), Ok(true));
        assert_eq!(outcome(Events::destroy), Err(Errno::EIO));
    }

    #[test]
    fn slots_run_out_and_come_back() {
        let events = Events::default();
        let create = || events.create(kfd::KFD_IOC_EVENT_SIGNAL, true);
        assert_eq!(std::iter::from_fn(|| create().ok()).last(), Some(4095));
        events.destroy(7).unwrap();
        assert_eq!(create(), Ok(7));
    }
}
