//! Graph files and data files.
//!
//! A [`Loader`] turns a TOML or JSON file into a [`Document`], which holds the [`Graph`](crate::Graph);
//! [`save`] goes the other way. [`Array`] and [`Outputs`] read and write data files.
//!
//! ```
//! use clflow::file::{Format, Loader};
//!
//! let text = r#"
//!     params.n = 4
//!     buffers.x = { type = "f32", shape = ["n", "n"] }
//!     nodes = [{ fill = { buffer = "x", value = 1 } }, { host = "print", args = ["x"] }]
//! "#;
//! // SAFETY: the graph has no kernels.
//! let document = unsafe { Loader::new().set("n", 8).open((text, Format::Toml)) }?;
//! assert_eq!(document.graph().buffer_info("x")?.shape(), [8, 8]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builtin;
pub mod dag;
mod data;
mod document;
mod error;
mod expr;
mod library;
pub mod limits;
mod loader;
mod lower;
mod outline;
mod printable;
mod save;
mod settings;
mod snapshot;
mod standalone;
mod syntax;
mod text;

pub use data::{Array, ConvertError, Header, Outputs};
#[cfg(feature = "cli")]
pub(crate) use data::{Encoding, split_key};
pub use document::Document;
pub use error::{FileError, FileErrorKind};
pub use loader::{GraphSource, Loader};
#[cfg(feature = "cli")]
pub(crate) use printable::printable;
pub use save::save;
pub use text::Format;

pub use crate::types::temporary::remove_temporaries;

/// The JSON Schema of graph files, for editors.
pub fn schema() -> String {
    use schemars::transform::RecursiveTransform;

    // TOML has no null, so an optional key is offered only as its value.
    let without_null = RecursiveTransform(|schema: &mut schemars::Schema| {
        if let Some(serde_json::Value::Array(types)) = schema.get_mut("type") {
            types.retain(|name| name != "null");
        }
        if let Some(serde_json::Value::Array(forms)) = schema.get_mut("anyOf") {
            forms.retain(|form| form["type"] != "null");
        }
    });
    let generator =
        schemars::generate::SchemaSettings::draft07().with_transform(without_null).into_generator();
    format!("{:#}\n", generator.into_root_schema_for::<syntax::File>().as_value())
}
