//! The formats of data files.

use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::file) enum Encoding {
    Npy,
    Png,
    Raw,
}

impl Encoding {
    pub fn of(path: &Path) -> Result<Self, String> {
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "npy" => Ok(Self::Npy),
            "png" => Ok(Self::Png),
            "bin" => Ok(Self::Raw),
            _ => Err("a data file's name must end in .npy, .png or .bin".into()),
        }
    }
}
