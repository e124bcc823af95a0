//! JPEG, TIFF, .npz and standard input, as people save and send them.

use std::fs::{self, File};
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};

use clflow::file::{Array, Header, Outputs};
use clflow::{ElementType, Graph, f16};
use jpeg_encoder::{ColorType, Encoder};
use tempfile::TempDir;
use tiff::encoder::colortype::{Gray8, Gray16, RGB32Float};
use tiff::encoder::{Compression, TiffEncoder};
use tiff::tags::Tag;
use zip::write::SimpleFileOptions;

use crate::cli::{Folder, expect};
use crate::data_files::load;
use crate::support::seeds;

fn refusal(path: impl AsRef<Path>) -> String {
    Array::load(path).unwrap_err().to_string()
}

/// A grey JPEG, 16 rows by 24 columns, of flat blocks with the values 0, 40, 80 above 120, 160, 200.
fn jpeg(folder: &TempDir, orientation: u8, progressive: bool) -> PathBuf {
    let path = folder.path().join("a.JPG");
    let mut encoder = Encoder::new_file(&path, 100).unwrap();
    encoder.set_progressive(progressive);
    let entry = [0x01, 0x12, 0, 3, 0, 0, 0, 1, 0, orientation, 0, 0];
    encoder.add_app_segment(1, [&b"Exif\0\0MM\0\x2a\0\0\0\x08\0\x01"[..], &entry, &[0; 4]].concat()).unwrap();
    let pixels: Vec<_> = (0..16 * 24).map(|at| (40 * (at / 192 * 3 + at % 24 / 8)) as u8).collect();
    encoder.encode(&pixels, 24, 16, ColorType::Luma).unwrap();
    path
}

#[test]
fn a_jpeg_is_turned_upright() {
    let folder = TempDir::new().unwrap();
    let upright = ["012345", "210543", "543210", "345012", "031425", "304152", "524130", "251403"];
    for (orientation, expected) in (1..).zip(upright) {
        let path = jpeg(&folder, orientation, orientation % 2 == 0);
        let array = Array::load(&path).unwrap();
        let shape = if orientation < 5 { [16, 24] } else { [24, 16] };
        assert_eq!((array.shape(), &*Header::read(&path).unwrap().shape), (&shape[..], &shape[..]));
        let rows = array.bytes().chunks(shape[1]).step_by(8);
        let blocks: String =
            rows.flat_map(|row| row.iter().step_by(8)).map(|grey| ((grey + 20) / 40).to_string()).collect();
        assert_eq!(blocks, expected, "orientation {orientation}");
    }
}

#[test]
fn a_jpeg_that_is_cut_short_or_claims_too_much_is_refused() {
    let folder = TempDir::new().unwrap();
    for progressive in [false, true] {
        let path = jpeg(&folder, 1, progressive);
        let mut bytes = fs::read(&path).unwrap();
        fs::write(&path, &bytes[..bytes.len() - 6]).unwrap();
        assert!(refusal(&path).contains("JPEG"));

        let frame =
            bytes.windows(2).position(|marker| marker == [0xff, 0xc0 + 2 * u8::from(progressive)]).unwrap();
        bytes[frame + 5..frame + 9].fill(0xf0);
        fs::write(&path, bytes).unwrap();
        assert!(refusal(&path).contains("too short for its 61680 x 61680 pixels"));
    }
}

#[test]
fn stray_bytes_between_a_jpegs_headers_do_no_harm() {
    let folder = TempDir::new().unwrap();
    let path = jpeg(&folder, 1, false);
    let whole = Array::load(&path).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let table = bytes.windows(2).position(|marker| marker == [0xff, 0xdb]).unwrap();
    bytes.splice(table..table, [0; 9]);
    fs::write(&path, bytes).unwrap();
    assert_eq!(Array::load(&path).unwrap(), whole);
}

#[test]
fn a_jpeg_is_saved_closely_or_not_at_all_and_loads_under_any_pictures_name() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a.jpeg");
    Array::new([8, 8, 4], &[[200.0f32, 100.0, 50.0, 255.0]; 64].concat()).unwrap().save(&path).unwrap();
    let misnamed = folder.path().join("a.png");
    fs::copy(&path, &misnamed).unwrap();
    let found = load::<u8>(&misnamed, &[8, 8, 4]).unwrap();
    assert!(
        found
            .iter()
            .zip([200, 100, 50, 255].iter().cycle())
            .all(|(found, saved)| found.abs_diff(*saved) <= 2)
    );

    let refusal = |shape: &[usize], values: &[u16]| {
        Array::new(shape, values).unwrap().save(&path).unwrap_err().to_string()
    };
    assert!(refusal(&[1, 1], &[256]).contains("256"));
    assert!(refusal(&[1, 1, 2], &[0, 7]).contains("no alpha"));
}

fn tiff(folder: &TempDir, write: impl FnOnce(&mut TiffEncoder<File>)) -> PathBuf {
    let path = folder.path().join("a.tif");
    write(&mut TiffEncoder::new(File::create(&path).unwrap()).unwrap().with_compression(Compression::Lzw));
    path
}

#[test]
fn a_tiffs_pages_are_its_first_axis_and_its_thumbnails_are_passed_over() {
    let folder = TempDir::new().unwrap();
    let path = tiff(&folder, |encoder| {
        encoder.write_image::<Gray16>(2, 1, &[1, 60000]).unwrap();
        let mut thumbnail = encoder.new_image::<Gray8>(1, 1).unwrap();
        thumbnail.encoder().write_tag(Tag::NewSubfileType, 1u32).unwrap();
        thumbnail.write_data(&[9]).unwrap();
        encoder.write_image::<Gray16>(2, 1, &[3, 4]).unwrap();
    });
    assert_eq!(Array::load(&path).unwrap(), Array::new([2, 1, 2], &[1u16, 60000, 3, 4]).unwrap());
    assert!(load::<u16>(&path, &[1, 2]).unwrap_err().contains("the file has 2 pages"));

    let path = tiff(&folder, |encoder| {
        encoder.write_image::<Gray16>(2, 1, &[1, 2]).unwrap();
        encoder.write_image::<Gray16>(1, 1, &[3]).unwrap();
    });
    assert!(refusal(path).contains("page 2 is 1 x 1"));
}

#[test]
fn a_tiff_of_floats_adapts_its_channels_but_has_no_white() {
    let folder = TempDir::new().unwrap();
    let path = tiff(&folder, |encoder| {
        encoder.write_image::<RGB32Float>(2, 1, &[0.5, 0.5, 0.5, 0.0, 1.0, 0.0]).unwrap()
    });
    assert_eq!(load::<f32>(&path, &[1, 2]), Ok(vec![0.5, 38470.0 / 65536.0]));
    assert_eq!(load::<f64>(&path, &[1, 2, 4]).unwrap()[4..], [0.0, 1.0, 0.0, 1.0]);
    let mut graph = Graph::new();
    graph.image::<u8>("x", "rgba/unorm8".parse().unwrap(), [2, 1]);
    let error = Array::load_for(graph.buffer_info("x").unwrap(), &path).unwrap_err();
    assert!(error.to_string().contains("no set white"), "{error}");
}

/// A TIFF with these tags, whose strips or tiles are `chunks`. `place` has the tags that locate those.
fn bare_tiff(
    folder: &TempDir,
    tags: &[(Tag, &[u16])],
    place: [Tag; 2],
    chunks: &[Vec<u8>],
    about: &str,
) -> PathBuf {
    tiff(folder, |encoder| {
        let mut page = encoder.image_directory().unwrap();
        let starts: Vec<_> = chunks.iter().map(|chunk| page.write_data(&chunk[..]).unwrap() as u32).collect();
        let lengths: Vec<_> = chunks.iter().map(|chunk| chunk.len() as u32).collect();
        page.write_tag(place[0], &starts[..]).unwrap();
        page.write_tag(place[1], &lengths[..]).unwrap();
        page.write_tag(Tag::ImageDescription, about).unwrap();
        tags.iter().for_each(|&(tag, values)| page.write_tag(tag, values).unwrap());
        page.finish().unwrap();
    })
}

#[test]
fn a_tiff_in_planes_of_padded_tiles_gives_whole_pixels() {
    let tags: [(Tag, &[u16]); 8] = [
        (Tag::ImageWidth, &[17]),
        (Tag::ImageLength, &[18]),
        (Tag::BitsPerSample, &[8; 3]),
        (Tag::PhotometricInterpretation, &[2]),
        (Tag::SamplesPerPixel, &[3]),
        (Tag::PlanarConfiguration, &[2]),
        (Tag::TileWidth, &[16]),
        (Tag::TileLength, &[16]),
    ];
    let folder = TempDir::new().unwrap();
    let tiles: Vec<_> = (0..12).map(|tile| vec![tile; 256]).collect();
    let path = bare_tiff(&folder, &tags, [Tag::TileOffsets, Tag::TileByteCounts], &tiles, "a scan");
    let expected = (0..18 * 17 * 3).map(|at| (at % 3 * 4 + at / 3 / 17 / 16 * 2 + at / 3 % 17 / 16) as u8);
    assert_eq!(load::<u8>(&path, &[18, 17, 3]), Ok(expected.collect()));
}

#[test]
fn a_tiffs_description_tells_a_mask_from_a_scan_and_shows_missing_pages() {
    let tags: [(Tag, &[u16]); 3] =
        [(Tag::ImageWidth, &[3]), (Tag::ImageLength, &[1]), (Tag::PhotometricInterpretation, &[0])];
    let folder = TempDir::new().unwrap();
    let bits = |about| {
        bare_tiff(&folder, &tags, [Tag::StripOffsets, Tag::StripByteCounts], &[vec![0b1100_0000]], about)
    };
    assert_eq!(load::<u8>(&bits("a scan"), &[1, 3]), Ok(vec![0, 0, 1]));
    assert_eq!(load::<u8>(&bits(r#"{"shape": [1, 3]}"#), &[1, 3]), Ok(vec![1, 1, 0]));
    assert!(refusal(bits("ImageJ=1.54\nimages=40\n")).contains("describes 40 pages"));
    assert!(refusal(bits(r#"{"shape": [40, 1, 3], "truncated": true}"#)).contains("describes 40 pages"));
}

#[test]
fn a_band_beside_rgb_is_never_dropped() {
    let tags: [(Tag, &[u16]); 6] = [
        (Tag::ImageWidth, &[1]),
        (Tag::ImageLength, &[1]),
        (Tag::BitsPerSample, &[8; 4]),
        (Tag::PhotometricInterpretation, &[2]),
        (Tag::SamplesPerPixel, &[4]),
        (Tag::ExtraSamples, &[0]),
    ];
    let folder = TempDir::new().unwrap();
    let path =
        bare_tiff(&folder, &tags, [Tag::StripOffsets, Tag::StripByteCounts], &[vec![1; 4]], "infrared");
    assert!(refusal(path).contains("bands beside RGB"));
}

#[test]
fn no_damaged_file_makes_a_reader_panic() {
    let folder = TempDir::new().unwrap();
    let stack =
        tiff(&folder, |encoder| (0..2).for_each(|_| encoder.write_image::<Gray16>(3, 2, &[7; 6]).unwrap()));
    let samples = [
        fs::read(stack).unwrap(),
        fs::read(jpeg(&folder, 6, true)).unwrap(),
        npz(folder.path(), &[("a", &[1])]),
    ];
    let path = folder.path().join("damaged.tif");
    let mut refused = 0;
    for seed in seeds(900) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = samples[seed as usize % samples.len()].clone();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(4..bytes.len());
            bytes[at] = [0, 1, 255, rng.u8(..)][rng.usize(..4)];
        }
        fs::write(&path, bytes).unwrap();
        refused += usize::from(Array::load(&path).is_err());
    }
    assert!(refused > 0);
}

#[test]
fn any_plain_numbers_come_back_from_a_tiff() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a.tiff");
    for &ty in ElementType::ALL {
        for shape in [&[5, 12][..], &[5, 6, 2], &[5, 4, 3], &[2, 5, 6], &[3, 1, 5, 4]] {
            let array = Array::new(shape, &Vec::from_iter(0..60u8)).unwrap().convert(ty).unwrap();
            array.save(&path).unwrap();
            assert_eq!(Array::load(&path).unwrap(), array);
        }
    }
    assert!(
        Array::new([2], &[f16::ONE; 2]).unwrap().save(&path).unwrap_err().to_string().contains("not [2]")
    );
}

#[test]
fn a_tiff_that_claims_too_much_is_refused() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a.tif");
    Array::new([1, 77], &[0u8; 77]).unwrap().save(&path).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let width = bytes.windows(4).position(|word| word == 77u32.to_ne_bytes()).unwrap();
    bytes[width..width + 4].copy_from_slice(&4_000_000_000u32.to_ne_bytes());
    fs::write(&path, bytes).unwrap();
    assert!(refusal(&path).contains("too short for its 4000000000 x 1 pixels"));
}

/// As `numpy.savez_compressed` writes them.
fn npz(folder: &Path, arrays: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let scratch = folder.join("scratch.npy");
    for (key, values) in arrays {
        Array::new([values.len()], values).unwrap().save(&scratch).unwrap();
        let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
        writer.start_file(format!("{key}.npy"), options.large_file(true)).unwrap();
        writer.write_all(&fs::read(&scratch).unwrap()).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

#[test]
fn an_archive_gives_the_array_with_a_key_or_lists_its_keys() {
    let folder = TempDir::new().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::write(at("a.npz"), npz(folder.path(), &[("signal", &[1, 2]), ("run/b:2", &[3])])).unwrap();
    assert_eq!(load::<f32>(&at("a.npz:signal"), &[2]), Ok(vec![1.0, 2.0]));
    assert_eq!(load::<u8>(&at("a.npz:run/b:2"), &[1]), Ok(vec![3]));
    let error = refusal(at("a.npz:singal"));
    assert!(
        error.contains("did you mean `signal`") && error.contains("keys are `signal`, `run/b:2`"),
        "{error}"
    );
    assert!(refusal(at("a.npz")).contains("as in `:signal`"));

    Array::new([1], &[7u8]).unwrap().save(at("one.NPZ")).unwrap();
    assert_eq!(Array::load(at("one.NPZ")).unwrap().bytes(), [7]);
    let mut bytes = fs::read(at("one.NPZ")).unwrap();
    let value = bytes.windows(2).position(|pair| pair == b"\n\x07").unwrap() + 1;
    bytes[value] = 8;
    fs::write(at("one.NPZ"), bytes).unwrap();
    assert!(refusal(at("one.NPZ")).contains("damaged"));
}

#[test]
fn saving_into_an_archive_keeps_its_other_arrays() {
    let folder = TempDir::new().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::write(at("a.npz"), npz(folder.path(), &[("kept", &[1]), ("replaced", &[2])])).unwrap();
    let mut outputs = Outputs::new();
    outputs.add_array(&Array::new([1], &[3u8]).unwrap(), at("a.npz:replaced")).unwrap();
    outputs.add_array(&Array::new([1], &[4u8]).unwrap(), at("a.npz:new")).unwrap();
    outputs.commit().unwrap();
    let values =
        ["kept", "replaced", "new"].map(|key| Array::load(at(&format!("a.npz:{key}"))).unwrap().bytes()[0]);
    assert_eq!(values, [1, 3, 4]);
}

const COPY: &str = "buffers = { x = { load = '-' }, y = { load = '-' } }";

#[test]
fn standard_input_is_told_by_its_first_bytes_and_serves_several_buffers() {
    let folder = Folder::new(COPY);
    let run = |status, line: &str| {
        expect(status, folder.command(line).stdin(File::open(folder.path().join("input")).unwrap()))
    };
    for name in ["a.npy", "a.png", "a.tif"] {
        Array::new([1, 2], &[5u8, 6]).unwrap().save(folder.path().join(name)).unwrap();
        fs::rename(folder.path().join(name), folder.path().join("input")).unwrap();
        run(0, "run g.toml --save x=out.npz --save y=out.npz");
        assert_eq!([folder.values::<u8>("out.npz:x"), folder.values("out.npz:y")], [[5, 6]; 2]);
    }
    fs::write(folder.path().join("input"), npz(folder.path(), &[("a", &[1]), ("b", &[2])])).unwrap();
    run(0, "run g.toml --load x=-:a --load y=/dev/stdin:b --save y=y.npy");
    assert_eq!(folder.values::<u8>("y.npy"), [2]);
    assert!(
        run(2, "run g.toml --load x=-:a --load y=-:b --save x=o.npz:k --save y=o.npz:k")
            .err
            .contains("two outputs")
    );

    folder.write("input", "1, 2, 3");
    assert!(run(2, "run g.toml").err.contains("standard input holds no format"));
    folder.write("input", "");
    assert!(run(2, "run g.toml").err.contains("standard input is empty"));
}

#[test]
fn frames_of_jpeg_and_tiff_give_pictures_that_lose_nothing() {
    let folder = Folder::new("buffers.x = { type = 'u8', shape = ['h', 'w'] }");
    fs::create_dir(folder.path().join("in")).unwrap();
    for name in ["in/1.jpg", "in/2.tiff"] {
        Array::new([8, 8], &[128u8; 64]).unwrap().save(folder.path().join(name)).unwrap();
    }
    folder.expect(0, "run g.toml --load x=in --save x=out");
    assert_eq!([folder.values::<u8>("out/1.png"), folder.values("out/2.tif")], [[128; 64]; 2]);
}
