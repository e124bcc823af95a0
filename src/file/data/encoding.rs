//! The formats of data files, and how a name or a file's first bytes show one.

use std::path::Path;

/// Enough of a file to tell its format.
pub(super) const SIGNATURE_BYTES: u64 = 8;
/// Deflate cannot pack more bytes than this into one.
pub(super) const BEST_DEFLATE: u64 = 1032;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    Npy,
    Npz,
    Png,
    Jpeg,
    Tiff,
    Raw,
}

impl Encoding {
    pub const EXTENSIONS: &str = ".npy, .npz, .png, .jpg, .tif or .bin";

    pub fn of(path: &Path) -> Result<Self, String> {
        let (file, _) = split_key(path);
        match file.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "npy" => Ok(Self::Npy),
            "npz" => Ok(Self::Npz),
            "png" => Ok(Self::Png),
            "jpg" | "jpeg" | "jfif" => Ok(Self::Jpeg),
            "tif" | "tiff" => Ok(Self::Tiff),
            "bin" => Ok(Self::Raw),
            _ => Err(format!("a data file's name must end in {}", Self::EXTENSIONS)),
        }
    }

    pub(super) fn of_signature(start: &[u8]) -> Option<Self> {
        match start {
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Some(Self::Npy),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Self::Npz),
            [0x89, b'P', b'N', b'G', ..] => Some(Self::Png),
            [0xff, 0xd8, 0xff, ..] => Some(Self::Jpeg),
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Some(Self::Tiff),
            _ => None,
        }
    }
}

/// The file and the key of a path such as `a.npz:key`, or `-:key` for standard input.
pub(crate) fn split_key(path: &Path) -> (&Path, Option<&str>) {
    let is_archive = |file: &str| {
        matches!(file, "-" | "/dev/stdin")
            || Path::new(file).extension().is_some_and(|it| it.eq_ignore_ascii_case("npz"))
    };
    let text = path.to_str().unwrap_or_default();
    let colon = text.rmatch_indices(':').map(|(at, _)| at).find(|&at| is_archive(&text[..at]));
    colon.map_or((path, None), |at| (Path::new(&text[..at]), Some(&text[at + 1..])))
}

/// What a format that is not built in gives.
#[cfg(not(feature = "formats"))]
pub(super) fn left_out() -> std::io::Error {
    std::io::Error::other("JPEG, TIFF and .npz need clflow's `formats` feature")
}
