//! Reads a capture file, and believes nothing in it that it has not checked.

use super::format::{self, Blob, Entry, HEADER_BYTES, MAGIC, PAGE_CHUNKS, Page, Segment, VERSION, Writes};
use crate::snapshot::CHUNK_BYTES;
use serde::de::DeserializeOwned;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use xxhash_rust::xxh3::xxh3_128;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is not a capture")]
    NotCapture,
    #[error("it has format {0}, which is newer than this rangereplay's format {VERSION}; upgrade rangereplay")]
    Newer(u32),
    #[error("it is cut short: it has {found} bytes of at least {needed}; copy or capture it again")]
    Cut { found: u64, needed: u64 },
    #[error("it was altered or damaged: what is at byte {0} does not match its checksum; copy or capture it again")]
    Altered(u64),
    #[error("it is malformed: what is at byte {0} makes no sense; capture it again")]
    Malformed(u64),
}

pub type ReadResult<T> = Result<T, ReadError>;

pub struct Reader {
    file: File,
    length: u64,
}

impl Reader {
    pub fn new(file: File) -> ReadResult<Self> {
        Ok(Self { length: file.metadata()?.len(), file })
    }

    /// Oldest first. Call it once, before anything else.
    pub fn entries(&self) -> ReadResult<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut next = Some(self.newest()?).filter(|&newest| newest != Blob::default());
        while let Some(blob) = next {
            let entry: Entry = self.document(blob)?;
            next = entry.previous;
            if next.is_some_and(|previous| previous.offset.saturating_add(previous.stored.into()) > blob.offset) {
                return Err(ReadError::Malformed(blob.offset));
            }
            entries.push(entry);
        }
        entries.reverse();
        Ok(entries)
    }

    fn newest(&self) -> ReadResult<Blob> {
        let mut header = Vec::new();
        (&self.file).take(HEADER_BYTES as u64).read_to_end(&mut header)?;
        if !MAGIC.starts_with(&header[..header.len().min(MAGIC.len())]) {
            return Err(ReadError::NotCapture);
        }
        match header.get(MAGIC.len()..).and_then(<[u8]>::first_chunk).map(|version| u32::from_le_bytes(*version)) {
            Some(version) if version > VERSION => Err(ReadError::Newer(version)),
            _ if header.len() < HEADER_BYTES => Err(ReadError::Cut { found: self.length, needed: HEADER_BYTES as u64 }),
            _ => format::newest_in(&header).ok_or(ReadError::Altered(0)),
        }
    }

    pub fn segment(&self, entry: &Entry) -> ReadResult<Segment> {
        self.checked(entry.segment, Segment::is_consistent)
    }

    pub fn page(&self, segment: &Segment, number: usize, chunk_count: usize) -> ReadResult<Page> {
        self.checked(segment.pages[number], |page: &Page| {
            page.len() == PAGE_CHUNKS.min(chunk_count - number * PAGE_CHUNKS)
        })
    }

    pub fn writes(&self, blob: Blob, chunk_count: usize) -> ReadResult<Writes> {
        self.checked(blob, |writes: &Writes| writes.iter().all(|&(chunk, _)| chunk < chunk_count))
    }

    pub fn piece(&self, blob: Blob) -> ReadResult<Vec<u8>> {
        if u64::from(blob.bytes) > CHUNK_BYTES { Err(ReadError::Malformed(blob.offset)) } else { self.contents(blob) }
    }

    pub fn data(&self, pieces: &[Blob]) -> ReadResult<Vec<u8>> {
        let mut data = Vec::new();
        for &piece in pieces {
            data.extend_from_slice(&self.piece(piece)?);
        }
        Ok(data)
    }

    fn checked<T: DeserializeOwned>(&self, blob: Blob, is_sound: impl FnOnce(&T) -> bool) -> ReadResult<T> {
        Some(self.document(blob)?).filter(is_sound).ok_or(ReadError::Malformed(blob.offset))
    }

    fn document<T: DeserializeOwned>(&self, blob: Blob) -> ReadResult<T> {
        if blob.stored != blob.bytes {
            return Err(ReadError::Malformed(blob.offset));
        }
        postcard::from_bytes(&self.contents(blob)?).map_err(|_| ReadError::Malformed(blob.offset))
    }

    fn contents(&self, blob: Blob) -> ReadResult<Vec<u8>> {
        let needed = blob.offset.saturating_add(blob.stored.into());
        if needed > self.length {
            return Err(ReadError::Cut { found: self.length, needed });
        } else if blob.stored > blob.bytes {
            return Err(ReadError::Malformed(blob.offset));
        }
        let mut contents = vec![0; blob.stored as usize];
        self.file.read_exact_at(&mut contents, blob.offset)?;
        if blob.stored < blob.bytes {
            contents = zstd::bulk::decompress(&contents, blob.bytes as usize).unwrap_or_default();
        }
        let intact = contents.len() == blob.bytes as usize && xxh3_128(&contents) == blob.hash;
        if intact { Ok(contents) } else { Err(ReadError::Altered(blob.offset)) }
    }
}
