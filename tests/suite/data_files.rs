//! Data files give their exact values, or an error that names the cause.

use std::fs;
use std::path::{Path, PathBuf};

use clflow::file::{Array, Format, Loader, Outputs};
use clflow::{Element, ElementType, Graph, f16};
use png::{BitDepth, ColorType};
use tempfile::TempDir;

fn npy(folder: &TempDir, version: u8, header: &str, data: &[u8]) -> PathBuf {
    let length = (header.len() as u32).to_le_bytes();
    let length = &length[..if version == 1 { 2 } else { 4 }];
    let path = folder.path().join("a.npy");
    fs::write(&path, [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), data].concat()).unwrap();
    path
}

fn header(descr: &str, fortran: &str, shape: &str) -> String {
    format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n")
}

/// A PNG of two pixels in a row.
fn png(folder: &TempDir, color: ColorType, depth: BitDepth, row: &[u8]) -> PathBuf {
    let path = folder.path().join("a.png");
    let mut encoder = png::Encoder::new(fs::File::create(&path).unwrap(), 2, 1);
    encoder.set_color(color);
    encoder.set_depth(depth);
    if color == ColorType::Indexed {
        encoder.set_palette(&[255, 0, 0, 9, 9, 9][..]);
    }
    encoder.write_header().unwrap().write_image_data(row).unwrap();
    path
}

pub fn load<T: Element>(path: &Path, shape: &[usize]) -> Result<Vec<T>, String> {
    let mut graph = Graph::new();
    graph.buffer::<T>("x", shape);
    let array = Array::load_for(graph.buffer_info("x").unwrap(), path).map_err(|error| error.to_string())?;
    Ok(array.to_vec().unwrap())
}

#[test]
fn npy_reads_in_every_version_byte_order_and_axis_order() {
    let folder = TempDir::new().unwrap();
    let column_major: Vec<u16> = (0..24).map(|at| at % 2 * 12 + at / 2 % 3 * 4 + at / 6).collect();
    for version in 1..=3 {
        let bytes: Vec<_> = column_major.iter().flat_map(|value| value.to_be_bytes()).collect();
        let path = npy(&folder, version, &header(">u2", "True", "(2L, 3L, 4L)"), &bytes);
        assert_eq!(load::<u16>(&path, &[2, 3, 4]), Ok((0..24).collect()));
    }
    assert_eq!(
        load::<f32>(&npy(&folder, 1, &header("|b1", "False", "(3,)"), &[1, 0, 2]), &[3]),
        Ok(vec![1.0, 0.0, 1.0])
    );
    assert_eq!(
        load::<u8>(&npy(&folder, 1, &header("|b1", "False", "(2,)"), &[255, 0]), &[2]),
        Ok(vec![1, 0])
    );
    assert_eq!(load::<u8>(&npy(&folder, 1, &header("<i2", "False", "()"), &[7, 0]), &[1]), Ok(vec![7]));
    assert_eq!(load::<u8>(&npy(&folder, 1, &header("<f8", "True", "(0, 3)"), &[]), &[0, 3]), Ok(vec![]));
}

#[test]
fn a_bad_npy_is_refused_before_anything_is_allocated() {
    let folder = TempDir::new().unwrap();
    for (header, cause) in [
        (header("<f4", "False", "(1000000000000,)"), "cut short"),
        (header("<f4", "False", "(4294967296, 4294967296, 1)"), "cut short"),
        (header("|u1", "False", "(3,)"), "4 bytes follow"),
        (header("<c32", "False", "(1,)"), "`<c32`"),
        (header("|O", "False", "(1,)"), "Python objects"),
        ("(".repeat(100_000), "nest too deep"),
        ("{".repeat(12) + "1" + &"}".repeat(12), "nest too deep"),
        (header("<f4", "False", "(-1,)"), "damaged"),
        ("{'descr': [('a', '<U1')], 'fortran_order': False, 'shape': (1,)}".into(), "field `a`"),
    ] {
        let error = Array::load(npy(&folder, 2, &header, &[0; 4])).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("a.npy"), "{error}");
    }
}

#[test]
fn values_convert_only_if_they_survive() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a.npy");
    Array::new([2, 2], &[1.0f64, 255.0, 256.0, 0.1]).unwrap().save(&path).unwrap();
    assert_eq!(load::<f32>(&path, &[2, 2]), Ok(vec![1.0, 255.0, 256.0, 0.1]));
    assert!(load::<u8>(&path, &[2, 2]).unwrap_err().contains("element 2 is the f64 256"));
    assert!(load::<i32>(&path, &[2, 2]).unwrap_err().contains("element 3"));
    assert!(load::<f32>(&path, &[4]).unwrap_err().contains("[2, 2], but [4]"));
}

#[test]
fn another_reader_agrees_with_the_npy_that_is_written() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a.npy");
    let values = [1.5, -2.0, 0.25].map(f16::from_f32);
    for shape in [&[3][..], &[1, 3]] {
        Array::new(shape, &values).unwrap().save(&path).unwrap();
        let file = npyz::NpyFile::new(fs::File::open(&path).unwrap()).unwrap();
        assert!(file.shape().iter().map(|&extent| extent as usize).eq(shape.iter().copied()));
        assert_eq!(file.into_vec::<f16>().unwrap(), values);
    }
}

#[test]
fn png_samples_keep_their_values_and_channels_adapt() {
    use {BitDepth::*, ColorType::*};
    let folder = TempDir::new().unwrap();
    for (color, depth, row, grey, rgba) in [
        (Grayscale, One, &[0x80][..], [1, 0], [1, 1, 1, 255]),
        (Grayscale, Two, &[0xb0], [2, 3], [2, 2, 2, 255]),
        (Grayscale, Four, &[0x5f], [5, 15], [5, 5, 5, 255]),
        (Grayscale, Sixteen, &[1, 2, 0, 9], [258, 9], [258, 258, 258, 65535]),
        (GrayscaleAlpha, Eight, &[7, 1, 8, 2], [7, 8], [7, 7, 7, 1]),
        (Indexed, Four, &[0x01], [76, 9], [255, 0, 0, 255]),
        (Rgb, Eight, &[0, 255, 0, 255, 255, 255], [150, 255], [0, 255, 0, 255]),
        (Rgba, Eight, &[0, 0, 255, 3, 4, 4, 4, 4], [29, 4], [0, 0, 255, 3]),
    ] {
        let path = png(&folder, color, depth, row);
        assert_eq!(load::<u32>(&path, &[1, 2]).unwrap(), grey, "{color:?} {depth:?}");
        assert_eq!(load::<u32>(&path, &[1, 2, 4]).unwrap()[..4], rgba, "{color:?} {depth:?}");
    }
    assert!(
        load::<u8>(&png(&folder, Grayscale, Sixteen, &[1, 2, 0, 9]), &[1, 2]).unwrap_err().contains("258")
    );
}

fn load_image<T: Element>(path: &Path, format: &str) -> Vec<T> {
    let mut graph = Graph::new();
    graph.image::<T>("x", format.parse().unwrap(), [2, 1]);
    Array::load_for(graph.buffer_info("x").unwrap(), path).unwrap().to_vec().unwrap()
}

#[test]
fn a_png_of_any_depth_keeps_its_brightness_in_a_normalised_image() {
    use BitDepth::*;
    let folder = TempDir::new().unwrap();
    // White, then a third of it.
    for (depth, row) in
        [(Two, &[0xd0][..]), (Four, &[0xf5]), (Eight, &[255, 85]), (Sixteen, &[255, 255, 85, 85])]
    {
        let path = png(&folder, ColorType::Grayscale, depth, row);
        assert_eq!(load_image::<u8>(&path, "rgba/unorm8"), [255, 255, 255, 255, 85, 85, 85, 255]);
        assert_eq!(load_image::<u16>(&path, "rg/unorm16"), [65535, 65535, 21845, 65535]);
        assert_eq!(load_image::<i8>(&path, "r/snorm8"), [127, 42]);
        assert_eq!(load_image::<i16>(&path, "r/snorm16"), [32767, 10922]);
    }
    let path = png(&folder, ColorType::Grayscale, One, &[0x80]);
    assert_eq!(load_image::<u8>(&path, "r/unorm8"), [255, 0]);
    assert_eq!(load_image::<u8>(&path, "r/u8"), [1, 0]);
}

#[test]
fn a_signed_normalised_image_keeps_its_values_through_a_png() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a.png");
    let mut graph = Graph::new();
    graph.image::<i8>("x", "r/snorm8".parse().unwrap(), [2, 1]);
    let image = graph.buffer_info("x").unwrap();
    let mut outputs = Outputs::new();
    outputs.add_buffer(image, &[0, -1i8 as u8], &path).unwrap_err();
    outputs.add_buffer(image, &[127, 63], &path).unwrap();
    outputs.commit().unwrap();
    assert_eq!(Array::load(&path).unwrap().bytes(), [255, 126]);
    assert_eq!(load_image::<i8>(&path, "r/snorm8"), [127, 63]);
}

#[test]
fn a_png_is_never_saved_with_other_values() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a.png");
    for (values, ty) in [([0.0f32, 255.0], ElementType::U8), ([0.0, 256.0], ElementType::U16)] {
        Array::new([1, 2], &values).unwrap().save(&path).unwrap();
        let back = Array::load(&path).unwrap();
        assert_eq!((back.element_type(), back.to_vec().unwrap()), (ty, values.to_vec()));
    }
    let error = Array::new([1, 2], &[0.0f32, 0.5]).unwrap().save(&path).unwrap_err();
    assert!(error.to_string().contains("0.5"), "{error}");
    assert_eq!(load::<u16>(&path, &[1, 2]), Ok(vec![0, 256]));
}

#[test]
fn a_bgra_image_keeps_its_colours_through_a_png() {
    let folder = TempDir::new().unwrap();
    let mut graph = Graph::new();
    graph.image::<u8>("x", "bgra/unorm8".parse().unwrap(), [2, 1]);
    let (image, rgba) = (graph.buffer_info("x").unwrap(), [1, 2, 3, 4, 5, 6, 7, 8]);
    let path = png(&folder, ColorType::Rgba, BitDepth::Eight, &rgba);
    let array = Array::load_for(image, &path).unwrap();
    assert_eq!(array.bytes(), [3, 2, 1, 4, 7, 6, 5, 8]);
    let mut outputs = Outputs::new();
    outputs.add_buffer(image, array.bytes(), &path).unwrap();
    outputs.commit().unwrap();
    assert_eq!(Array::load(&path).unwrap().bytes(), rgba);
}

#[test]
fn a_raw_file_must_fill_its_buffer_exactly() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("é a.BIN");
    fs::write(&path, [1, 0, 0, 1, 2, 0]).unwrap();
    assert_eq!(load::<u16>(&path, &[3]), Ok(vec![1, 256, 2]));
    assert!(load::<u16>(&path, &[2]).unwrap_err().contains("3 values"));
    assert!(load::<u32>(&path, &[1]).unwrap_err().contains("6 bytes"));
}

#[test]
fn outputs_appear_together_or_not_at_all() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a.bin");
    fs::write(&path, "old").unwrap();
    let array = Array::new([1], b"x").unwrap();
    let mut outputs = Outputs::new();
    outputs.add_array(&array, &path).unwrap();
    outputs.add_array(&array, folder.path().join("missing/b.bin")).unwrap_err();
    drop(outputs);
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn saving_keeps_permissions_and_links() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = TempDir::new().unwrap();
    let [plain, new, link] = ["plain.bin", "new.bin", "link.bin"].map(|name| folder.path().join(name));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let array = Array::new([1], b"x").unwrap();
    fs::write(&plain, "").unwrap();
    array.save(&new).unwrap();
    assert_eq!(mode(&new), mode(&plain));

    fs::set_permissions(&plain, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&plain, &link).unwrap();
    array.save(&link).unwrap();
    assert_eq!((mode(&plain), fs::read(&plain).unwrap(), link.is_symlink()), (0o640, vec![b'x'], true));
}

#[test]
fn column_major_data_of_any_size_becomes_row_major() {
    let folder = TempDir::new().unwrap();
    for shape in [&[131, 67][..], &[3, 70, 1, 5, 66], &[1, 9], &[2, 0, 3], &[1500, 1450]] {
        let len = shape.iter().product();
        let row_major =
            |at: usize| shape.iter().fold((at, 0), |(rest, flat), n| (rest / n, flat * n + rest % n)).1;
        let bytes: Vec<_> = (0..len).flat_map(|at| (row_major(at) as u32).to_be_bytes()).collect();
        let axes = format!("{shape:?}").replace('[', "(").replace(']', ")");
        let path = npy(&folder, 1, &header(">u4", "True", &axes), &bytes);
        assert!(load::<u64>(&path, shape).unwrap().into_iter().eq(0..len as u64), "{shape:?}");
    }
}

#[test]
fn each_pipeline_gets_its_own_copy_of_deferred_data() {
    let (folder, values) = (TempDir::new().unwrap(), Vec::from_iter((0..1024 * 1024).map(|at| at as u16)));
    for (name, tiles) in [("a.npy", ""), ("a.bin", ", tiles = [3, 2]"), ("a.png", "")] {
        let path = folder.path().join(name);
        Array::new([1024, 1024], &values).unwrap().save(&path).unwrap();
        let text = format!(
            "buffers.x = {{ type = 'u16', shape = [1024, 1024], output = true{tiles} }}
             nodes = [{{ fill = {{ buffer = 'x', value = 9, range = [0, 1] }}, device = 0 }}]"
        );
        // SAFETY: the graph has no kernels.
        let document =
            unsafe { Loader::new().defer_data().load("x", &path).open((&text, Format::Toml)) }.unwrap();
        document.read_ahead();
        let x = document.graph().find::<u16>("x").unwrap();
        let mut first = crate::support::runtime(1).compile(document.graph()).unwrap();
        first.run().unwrap();
        assert!(first.get(x).unwrap()[0] == 9 && first.get(x).unwrap()[1..] == values[1..]);
        assert!(first.instance().unwrap().get(x).unwrap() == values);

        Array::new([1, 1], &[0u16]).unwrap().save(&path).unwrap();
        assert!(first.instance().unwrap_err().to_string().contains(name));
    }
}
