//! A software gfx942 beneath the real ROCm runtimes.
