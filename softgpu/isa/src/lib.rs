//! An interpreter for gfx942 machine code.
