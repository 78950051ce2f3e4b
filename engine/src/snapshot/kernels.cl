// The engine's own kernels. One workgroup of LANES work-items does one job.
//
// Job lists and results are in pinned host memory, so one lane reads a job and shares it. A chunk
// is one word: its address in the low 48 bits, and its length less one above them.

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long u64;
typedef u64 piece __attribute__((ext_vector_type(2)));

#ifdef __AMDGCN__
#define LANE __builtin_amdgcn_workitem_id_x()
#define JOB ((u64)__builtin_amdgcn_workgroup_id_x())
#define BARRIER()                                          \
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"); \
  __builtin_amdgcn_s_barrier();                          \
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup")
#else
#define LANE ((u32)__nvvm_read_ptx_sreg_tid_x())
#define JOB ((u64)(u32)__nvvm_read_ptx_sreg_ctaid_x())
#define BARRIER() __syncthreads()
#endif

#define LANES 128
#define PIECE 16
#define ROW (LANES * PIECE)
#define CHUNK 65536
#define KERNEL __kernel __attribute__((reqd_work_group_size(LANES, 1, 1))) void
#define INLINE static inline __attribute__((always_inline))
#define AT(type, address) (*(__global type *)(address))

INLINE u64 start_of(u64 chunk) { return chunk & 0xffffffffffff; }
INLINE u32 length_of(u64 chunk) { return (u32)(chunk >> 48) + 1; }
INLINE int is_whole(u64 chunk) { return length_of(chunk) == CHUNK && chunk % PIECE == 0; }

// Module variables have any size and alignment. Bytes past a chunk's end read as zero.
INLINE piece load(u64 chunk, u32 offset) {
  u64 at = start_of(chunk) + offset;
  u32 length = length_of(chunk);
  if (offset + PIECE <= length && at % PIECE == 0) return AT(piece, at);
  u64 low = 0, high = 0;
#pragma nounroll
  for (u32 i = 0; i < PIECE && offset + i < length; i++) {
    u64 byte = (u64)AT(u8, at + i) << (i % 8 * 8);
    low |= i < 8 ? byte : 0;
    high |= i < 8 ? 0 : byte;
  }
  return (piece){low, high};
}

INLINE void store(u64 chunk, u32 offset, piece value) {
  u64 at = start_of(chunk) + offset;
  u32 length = length_of(chunk);
  if (offset + PIECE <= length && at % PIECE == 0) {
    AT(piece, at) = value;
    return;
  }
#pragma nounroll
  for (u32 i = 0; i < PIECE && offset + i < length; i++)
    AT(u8, at + i) = (u8)((i < 8 ? value.x : value.y) >> (i % 8 * 8));
}

// XXH64, for lengths that are a multiple of its 32-byte stripe.
#define PRIME1 0x9E3779B185EBCA87ul
#define PRIME2 0xC2B2AE3D27D4EB4Ful
#define PRIME3 0x165667B19E3779F9ul
#define PRIME4 0x85EBCA77C2B2AE63ul
INLINE u64 rotated(u64 x, u32 bits) { return x << bits | x >> (64 - bits); }
INLINE u64 absorb(u64 state, u64 word) { return rotated(state + word * PRIME2, 31) * PRIME1; }
INLINE u64 merge(u64 hash, u64 state) { return (hash ^ absorb(0, state)) * PRIME1 + PRIME4; }

// Each lane hashes every LANES-th piece, seeded by its number; the digest is the sum. If
// `expected` is given, a digest that is not as expected raises the flag of its GROUP of chunks.
#define GROUP 256
KERNEL rangereplay_digest(u64 chunks, u64 digests, u64 expected, u64 flags) {
  __local u64 job, sums[LANES];
  u32 lane = LANE;
  u64 wanted = 0;
  if (lane == 0) {
    if (expected) wanted = AT(u64, expected + JOB * 8);
    job = AT(u64, chunks + JOB * 8);
  }
  BARRIER();
  u64 chunk = job;
  u32 stripes = (length_of(chunk) + 2 * ROW - 1) / (2 * ROW);
  u64 a = lane + PRIME1 + PRIME2, b = lane + PRIME2, c = lane, d = lane - PRIME1;
#define STRIPE(first, second)                     \
  {                                               \
    piece p = first, q = second;                  \
    a = absorb(a, p.x), b = absorb(b, p.y);       \
    c = absorb(c, q.x), d = absorb(d, q.y);       \
  }
  if (is_whole(chunk)) {
    u64 at = start_of(chunk) + lane * PIECE;
#pragma unroll
    for (u32 row = 0; row < CHUNK; row += 2 * ROW) STRIPE(AT(piece, at + row), AT(piece, at + row + ROW))
  } else {
#pragma nounroll
    for (u32 at = lane * PIECE; at < stripes * 2 * ROW; at += 2 * ROW) STRIPE(load(chunk, at), load(chunk, at + ROW))
  }
  u64 hash = rotated(a, 1) + rotated(b, 7) + rotated(c, 12) + rotated(d, 18);
  hash = merge(merge(merge(merge(hash, a), b), c), d) + stripes * 32;
  hash = (hash ^ hash >> 33) * PRIME2;
  hash = (hash ^ hash >> 29) * PRIME3;
  sums[lane] = hash ^ hash >> 32;
  BARRIER();
  if (lane < 16) {
    u64 sum = 0;
    for (u32 i = 0; i < LANES; i += 16) sum += sums[lane + i];
    sums[lane] = sum;
  }
  BARRIER();
  if (lane == 0) {
    u64 sum = 0;
    for (u32 i = 0; i < 16; i++) sum += sums[i];
    AT(u64, digests + JOB * 8) = sum;
    if (expected && sum != wanted) AT(u64, flags + JOB / GROUP * 8) = 1;
  }
}

// A job is the chunk to write, then the address to read, or 0 for zeros.
KERNEL rangereplay_copy(u64 jobs, u64 unused0, u64 unused1, u64 unused2) {
  __local u64 job[2];
  u32 lane = LANE;
  if (lane < 2) job[lane] = AT(u64, jobs + JOB * 16 + lane * 8);
  BARRIER();
  u64 to = job[0], from = job[1] | (to - start_of(to));
  if (job[1] && is_whole(to) && is_whole(from)) {
    for (u32 at = lane * PIECE; at < CHUNK; at += 8 * ROW) {
      piece held[8];
#pragma unroll
      for (u32 i = 0; i < 8; i++) held[i] = AT(piece, start_of(from) + at + i * ROW);
#pragma unroll
      for (u32 i = 0; i < 8; i++) AT(piece, start_of(to) + at + i * ROW) = held[i];
    }
    return;
  }
  for (u32 at = lane * PIECE; at < length_of(to); at += ROW) store(to, at, job[1] ? load(from, at) : (piece)0);
}

// A job is the chunk to write, then the first of its sources and, above that, their number. The
// chunk becomes the XOR of those sources.
KERNEL rangereplay_xor(u64 jobs, u64 sources, u64 unused0, u64 unused1) {
  __local u64 job[2], batch[LANES];
  u32 lane = LANE;
  if (lane < 2) job[lane] = AT(u64, jobs + JOB * 16 + lane * 8);
  BARRIER();
  u64 to = job[0], first = sources + (job[1] & 0xffffffff) * 8;
  u32 count = (u32)(job[1] >> 32);
  for (u32 slice = 0; slice < length_of(to); slice += 4 * ROW) {
    u32 at = slice + lane * PIECE;
    piece sum[4];
#pragma unroll
    for (u32 i = 0; i < 4; i++) sum[i] = 0;
    for (u32 done = 0; done < count; done += LANES) {
      if (slice == 0 || count > LANES) {
        BARRIER();
        if (done + lane < count) batch[lane] = AT(u64, first + (u64)(done + lane) * 8);
        BARRIER();
      }
      for (u32 k = 0; k < LANES && done + k < count; k++) {
        u64 from = batch[k];
        if (is_whole(from)) {
#pragma unroll
          for (u32 i = 0; i < 4; i++) sum[i] ^= AT(piece, start_of(from) + at + i * ROW);
        } else {
#pragma unroll
          for (u32 i = 0; i < 4; i++) sum[i] ^= load(from, at + i * ROW);
        }
      }
    }
#pragma unroll
    for (u32 i = 0; i < 4; i++) store(to, at + i * ROW, sum[i]);
  }
}

#ifndef __AMDGCN__
// Copies bytes, or with no source repeats `pattern`. CUDA's own calls refuse memory that a graph
// has freed, although it stays mapped.
KERNEL rangereplay_move(u64 to, u64 from, u64 bytes, u64 pattern) {
  for (u64 at = JOB * CHUNK + LANE; at < bytes && at < (JOB + 1) * CHUNK; at += LANES)
    AT(u8, to + at) = from ? AT(u8, from + at) : (u8)(pattern >> (at % 4 * 8));
}
#endif

// `bounds` holds the sorted starts and ends of some spans, so a word is inside one if an odd
// number of bounds are at or below it.
INLINE int is_inside(u64 word, u64 bounds, u32 count) {
  u32 low = 0, high = count;
  while (low < high) {
    u32 middle = (low + high) / 2;
    if (AT(u64, bounds + middle * 8) <= word) low = middle + 1; else high = middle;
  }
  return low & 1;
}

// Gives a word of the chunk that points into one of the spans, or 0.
KERNEL rangereplay_scan(u64 chunks, u64 found, u64 bounds, u64 count) {
  __local u64 job, pointer;
  u32 lane = LANE;
  if (lane == 0) job = AT(u64, chunks + JOB * 8), pointer = 0;
  BARRIER();
  u64 chunk = job, lowest = AT(u64, bounds), reach = AT(u64, bounds + count * 8 - 8) - lowest;
#define TEST(word) \
  if (word - lowest < reach && is_inside(word, bounds, (u32)count)) pointer = word
  if (is_whole(chunk)) {
    for (u32 at = lane * PIECE; at < CHUNK; at += 4 * ROW) {
      piece held[4];
#pragma unroll
      for (u32 i = 0; i < 4; i++) held[i] = AT(piece, start_of(chunk) + at + i * ROW);
#pragma unroll
      for (u32 i = 0; i < 4; i++) { TEST(held[i].x); TEST(held[i].y); }
    }
  } else {
    for (u32 at = lane * PIECE; at < length_of(chunk); at += ROW) {
      piece held = load(chunk, at);
      TEST(held.x);
      TEST(held.y);
    }
  }
  BARRIER();
  if (lane == 0) AT(u64, found + JOB * 8) = pointer;
}
