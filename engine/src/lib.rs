//! Records GPU work and replays it from a snapshot of device memory.
