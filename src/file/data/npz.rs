//! NumPy's `.npz` files: ZIP archives with a `.npy` for each key.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Write};
use std::path::Path;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::bulk::zeroed;
use super::encoding::BEST_DEFLATE;
use super::npy;
use super::raw::Elements;
use super::source::Source;
use crate::types::did_you_mean;

/// The most keys that one message lists.
const LISTED_KEYS: usize = 20;

fn damaged(error: ZipError) -> io::Error {
    io::Error::other(format!("it is not a readable .npz: {error}"))
}

/// Reads the header of one array, and gives what unpacks its `.npy`. An archive of one needs no key.
pub(super) fn open(
    source: Source,
    key: Option<&str>,
) -> io::Result<(Elements, impl FnOnce() -> io::Result<Source> + use<>)> {
    let file_bytes = source.size()?;
    let mut archive = ZipArchive::new(BufReader::new(source)).map_err(damaged)?;
    let name = entry_name(&archive, key)?;
    let mut entry = archive.by_name(&name).map_err(damaged)?;
    let size = entry.size();
    if size / BEST_DEFLATE > file_bytes {
        return Err(io::Error::other(format!("it is too short for the {size} bytes of `{name}`")));
    }
    let elements = npy::open(&mut entry, size)?;
    drop(entry);

    let unpack = move || {
        let mut entry = archive.by_name(&name).map_err(damaged)?;
        let mut bytes = zeroed(size.try_into().map_err(io::Error::other)?)?;
        // The checksum is tested on reading past the end.
        let read = entry.read_exact(&mut bytes).and_then(|()| entry.read(&mut [0]));
        read.map_err(|error| io::Error::other(format!("`{name}` is damaged: {error}")))?;
        Ok(Source::Memory(Cursor::new(bytes.into())))
    };
    Ok((elements, unpack))
}

fn entry_name(archive: &ZipArchive<BufReader<Source>>, wanted: Option<&str>) -> io::Result<String> {
    let names: Vec<_> = archive.file_names().collect::<Result<_, _>>().map_err(damaged)?;
    let keys: Vec<_> = names.iter().filter_map(|name| name.strip_suffix(".npy")).collect();
    let why = match (
        wanted.map(|key| key.strip_suffix(".npy").filter(|_| !keys.contains(&key)).unwrap_or(key)),
        &keys[..],
    ) {
        (_, []) => return Err(io::Error::other("it holds no arrays")),
        (None, [only]) => return Ok(format!("{only}.npy")),
        (Some(key), _) if keys.contains(&key) => return Ok(format!("{key}.npy")),
        (Some(key), _) => format!("it has no array `{key}`{}", did_you_mean(key, &keys)),
        (None, [first, ..]) => format!("it holds several arrays, so add a key to its name, as in `:{first}`"),
    };
    let listed: Vec<_> = keys.iter().take(LISTED_KEYS).map(|key| format!("`{key}`")).collect();
    let more = if keys.len() > LISTED_KEYS {
        format!(" and {} more", keys.len() - LISTED_KEYS)
    } else {
        String::new()
    };
    Err(io::Error::other(format!("{why} (its keys are {}{more})", listed.join(", "))))
}

/// Writes an archive of `arrays`, which are `.npy` files by their keys, and of whatever else the
/// archive at `old` has.
pub(super) fn write(
    out: &mut dyn Write,
    old: &Path,
    arrays: &IndexMap<String, Vec<u8>, FxBuildHasher>,
) -> io::Result<()> {
    // Streamed, its entries would have their sizes after them, which not every reader takes.
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    let readable = Some(old).filter(|old| old.is_file()).map(File::open).transpose()?;
    if let Some(mut old) = readable.and_then(|file| ZipArchive::new(BufReader::new(file)).ok()) {
        for index in 0..old.len() {
            let entry = old.by_index_raw(index)?;
            if !entry.name()?.strip_suffix(".npy").is_some_and(|key| arrays.contains_key(key)) {
                writer.raw_copy_file(entry)?;
            }
        }
    }
    // As `numpy.savez` writes them.
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (key, bytes) in arrays {
        writer.start_file(format!("{key}.npy"), options)?;
        writer.write_all(bytes)?;
    }
    out.write_all(writer.finish()?.get_ref())
}
