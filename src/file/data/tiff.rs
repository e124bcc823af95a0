//! TIFF files, of one page or of a stack of pages that are alike.

use std::io::{self, BufReader, Cursor, Write};

use tiff::decoder::{Decoder, DecodingSampleType, Limits};
use tiff::encoder::TiffEncoder;
use tiff::tags::{CompressionMethod, ExtraSamples, PhotometricInterpretation, SampleFormat, Tag};
use tiff::{ColorType, TiffError, TiffResult};

use super::bulk::zeroed;
use super::picture::{Picture, Samples, Size};
use super::source::Source;
use crate::types::ElementType;

/// More than LZW, the best of the general methods, packs into a byte. A blank fax is within it too.
const BEST_COMPRESSION: u64 = 8192;
/// A file's offsets have 32 bits. This leaves room for the pages' directories.
const MOST_WRITTEN_BYTES: usize = 0xf000_0000;

type Reader = Decoder<BufReader<Source>>;

/// How one page is stored.
#[derive(Clone, Copy, PartialEq)]
struct Page {
    ty: ElementType,
    color: ColorType,
    size: Size,
    /// Its bytes once it is decompressed.
    bytes: usize,
    /// Whether each channel is stored apart.
    is_planar: bool,
}

fn damaged(error: TiffError) -> io::Error {
    match error {
        TiffError::UnsupportedError(why) => io::Error::other(format!(
            "this kind of TIFF cannot be read: {why}; save it with LZW, Deflate or no compression"
        )),
        TiffError::IoError(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            io::Error::other("it is cut short")
        }
        _ => io::Error::other(format!("it is not a readable TIFF: {error}")),
    }
}

pub(super) fn open(source: Source) -> io::Result<Picture> {
    let file_bytes = source.size()?;
    let mut most = Limits::default();
    // One strip may be a whole page. A tag's values are within the same limits, so they follow the file's size.
    most.decoding_buffer_size = most.decoding_buffer_size.max(file_bytes.try_into().unwrap_or(usize::MAX));
    most.intermediate_buffer_size = most.decoding_buffer_size;
    let mut reader = Decoder::new(BufReader::new(source)).map_err(damaged)?.with_limits(most);
    let first = Page::read(&mut reader)?;
    let orientation = tag(&mut reader, Tag::Orientation)?.unwrap_or(1);
    let extra: Vec<u16> =
        reader.find_tag_unsigned_vec(Tag::ExtraSamples).map_err(damaged)?.unwrap_or_default();
    let is_grey_and_alpha = first.size.channels == 2 && matches!(extra[..], [1 | 2]);
    let is_colour = is_grey_and_alpha || !matches!(first.color, ColorType::Multiband { .. });
    let description = Description::read(&mut reader);
    // tifffile marks an array of booleans as white on 0, and the decoder inverts such a picture.
    let is_white_on_zero = tag(&mut reader, Tag::PhotometricInterpretation)? == Some(0);
    let is_inverted_mask = description.is_array && is_white_on_zero && first.color == ColorType::Gray(1);

    let mut pages = 0;
    let mut fewest_bytes = 0_u64;
    for_each_page(&mut reader, |reader| {
        pages += 1;
        let page = Page::read(reader)?;
        if page != first {
            return Err(io::Error::other(format!(
                "page {pages} is {page}, but the first is {first}; save them apart"
            )));
        }
        let is_compressed = tag(reader, Tag::Compression)?.is_some_and(|method| method != 1);
        let stored = page.bytes as u64 / if is_compressed { BEST_COMPRESSION } else { 1 };
        fewest_bytes = fewest_bytes.saturating_add(stored);
        page.size.check(page.ty, fewest_bytes, file_bytes)
    })?;
    if let Some(promised) = description.pages.filter(|&promised| promised > pages) {
        let why = format!("it describes {promised} pages, but lists {pages}; export the stack as OME-TIFF");
        return Err(io::Error::other(why));
    }

    let decode = move || {
        let page_bytes = first.size.height * first.size.width * first.size.channels * first.ty.size();
        let mut bytes = zeroed(page_bytes.saturating_mul(pages))?;
        let mut targets = bytes.chunks_exact_mut(page_bytes);
        for_each_page(&mut reader, |reader| {
            targets.next().map_or(Ok(()), |target| first.decode(reader, target))
        })?;
        if is_inverted_mask {
            bytes.iter_mut().for_each(|bit| *bit ^= 1);
        }
        Ok(bytes)
    };
    let size = Size { pages, ..first.size };
    Ok(Picture {
        ty: first.ty,
        bits: first.color.bit_depth(),
        size,
        is_colour,
        orientation,
        decode: Box::new(decode),
    })
}

/// Passes over thumbnails, masks, and the smaller levels of a pyramid.
fn for_each_page(
    reader: &mut Reader,
    mut visit: impl FnMut(&mut Reader) -> io::Result<()>,
) -> io::Result<()> {
    const REDUCED_OR_MASK: u32 = 0b101;
    reader.seek_to_image(0).map_err(damaged)?;
    let is_auxiliary = |reader: &mut Reader| {
        tag(reader, Tag::NewSubfileType).map(|kind| kind.unwrap_or(0) & REDUCED_OR_MASK != 0)
    };
    let starts_with_thumbnail = is_auxiliary(reader)?;
    if starts_with_thumbnail
        && (reader.more_images() || reader.find_tag(Tag::SubIfd).map_err(damaged)?.is_some())
    {
        return Err(io::Error::other(
            "it starts with a thumbnail, as a camera's raw file does; export the picture",
        ));
    }
    visit(reader)?;
    while reader.more_images() {
        reader.next_image().map_err(damaged)?;
        if !is_auxiliary(reader)? {
            visit(reader)?;
        }
    }
    Ok(())
}

fn tag(reader: &mut Reader, tag: Tag) -> io::Result<Option<u32>> {
    reader.find_tag_unsigned(tag).map_err(damaged)
}

/// What a file's description says that its tags do not.
#[derive(Default)]
struct Description {
    /// ImageJ and tifffile list only the first page of a very large stack, and give its length here.
    pages: Option<usize>,
    /// Whether tifffile wrote it from an array.
    is_array: bool,
}

impl Description {
    fn read(reader: &mut Reader) -> Self {
        let text = reader.get_tag_ascii_string(Tag::ImageDescription).unwrap_or_default();
        if text.starts_with("ImageJ=") {
            let pages = text.lines().find_map(|line| line.strip_prefix("images=")?.parse().ok());
            return Self { pages, is_array: false };
        }
        let json: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
        let first_extent = json["shape"][0].as_u64().map(|extent| extent as usize);
        Self { pages: first_extent.filter(|_| json["truncated"] == true), is_array: first_extent.is_some() }
    }
}

impl Page {
    fn read(reader: &mut Reader) -> io::Result<Self> {
        let refuse = |what: &str| {
            io::Error::other(format!("it has {what}; save it as grey or RGB, in 8, 16 or 32 bits"))
        };
        if tag(reader, Tag::PhotometricInterpretation)?
            == Some(PhotometricInterpretation::RGBPalette.to_u16().into())
        {
            return Err(refuse("a palette"));
        }
        let color = reader.colortype().map_err(damaged)?;
        match color {
            ColorType::Gray(1 | 2 | 4) | ColorType::YCbCr(8) => {}
            _ if !matches!(color.bit_depth(), 8 | 16 | 32 | 64) => {
                return Err(refuse(&format!("samples of {} bits", color.bit_depth())));
            }
            ColorType::Gray(_) | ColorType::RGB(_) | ColorType::RGBA(_) | ColorType::Multiband { .. } => {}
            _ => return Err(refuse(&format!("the colours {color:?}"))),
        }
        // The decoder would drop them.
        if tag(reader, Tag::SamplesPerPixel)?.is_some_and(|samples| samples > color.num_samples().into()) {
            return Err(io::Error::other("it has bands beside RGB and alpha; save them all as grey bands"));
        }
        let layout = reader.image_buffer_layout().map_err(damaged)?;
        let ty = layout
            .sample_type
            .map(element_type)
            .ok_or_else(|| refuse("samples that are not plain numbers"))?;
        let (width, height) = reader.dimensions().map_err(damaged)?;
        let size = Size {
            pages: 1,
            height: height as usize,
            width: width as usize,
            channels: color.num_samples().into(),
        };
        Ok(Self { ty, color, size, bytes: layout.complete_len, is_planar: layout.planes > 1 })
    }

    fn decode(&self, reader: &mut Reader, target: &mut [u8]) -> io::Result<()> {
        let bits = usize::from(self.color.bit_depth());
        if self.is_planar {
            self.decode_planes(reader, target)?;
        } else if bits < 8 {
            let mut packed = zeroed(self.bytes)?;
            reader.read_image_bytes(&mut packed).map_err(damaged)?;
            unpack(&packed, bits, self.size.width, target);
        } else {
            reader.read_image_bytes(target).map_err(damaged)?;
        }
        if matches!(self.color, ColorType::YCbCr(_)) {
            target.as_chunks_mut().0.iter_mut().for_each(|pixel| *pixel = to_rgb(*pixel));
        }
        Ok(())
    }

    /// Goes strip by strip or tile by tile. Given a whole page, the decoder lets the padding of one plane's
    /// tiles run into the next plane.
    fn decode_planes(&self, reader: &mut Reader, target: &mut [u8]) -> io::Result<()> {
        let Size { height, width, channels, .. } = self.size;
        let sample = self.ty.size();
        let (chunk_width, chunk_height) = reader.chunk_dimensions();
        let corners = (0..height)
            .step_by(chunk_height as usize)
            .flat_map(|top| (0..width).step_by(chunk_width as usize).map(move |left| (top, left)));
        let chunks = (0..channels).flat_map(|channel| corners.clone().map(move |corner| (channel, corner)));
        for (index, (channel, (top, left))) in (0..).zip(chunks) {
            let mut chunk = reader.read_chunk(index).map_err(damaged)?;
            let chunk = chunk.as_buffer(0);
            let row_bytes = (width - left).min(chunk_width as usize) * sample;
            for (y, row) in (top..height).zip(chunk.as_bytes().chunks_exact(row_bytes)) {
                for (x, value) in (left..).zip(row.chunks_exact(sample)) {
                    target[((y * width + x) * channels + channel) * sample..][..sample]
                        .copy_from_slice(value);
                }
            }
        }
        Ok(())
    }
}

impl std::fmt::Display for Page {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} x {} in {:?}", self.size.width, self.size.height, self.color)
    }
}

fn element_type(sample: DecodingSampleType) -> ElementType {
    match sample {
        DecodingSampleType::U8 => ElementType::U8,
        DecodingSampleType::U16 => ElementType::U16,
        DecodingSampleType::U32 => ElementType::U32,
        DecodingSampleType::U64 => ElementType::U64,
        DecodingSampleType::I8 => ElementType::I8,
        DecodingSampleType::I16 => ElementType::I16,
        DecodingSampleType::I32 => ElementType::I32,
        DecodingSampleType::I64 => ElementType::I64,
        DecodingSampleType::F16 => ElementType::F16,
        DecodingSampleType::F32 => ElementType::F32,
        DecodingSampleType::F64 => ElementType::F64,
    }
}

/// Gives each sample of 1, 2 or 4 bits a byte. Every row starts at a whole byte.
fn unpack(packed: &[u8], bits: usize, width: usize, target: &mut [u8]) {
    for (row, target) in packed.chunks_exact((width * bits).div_ceil(8)).zip(target.chunks_exact_mut(width)) {
        for (x, sample) in target.iter_mut().enumerate() {
            *sample = row[x * bits / 8] << (x * bits % 8) >> (8 - bits);
        }
    }
}

/// By ITU-R BT.601 at full range, which is TIFF's default and what JPEG uses.
fn to_rgb([luma, blue, red]: [u8; 3]) -> [u8; 3] {
    let (luma, blue, red) = (f32::from(luma), f32::from(blue) - 128.0, f32::from(red) - 128.0);
    [luma + 1.402 * red, luma - 0.344_136 * blue - 0.714_136 * red, luma + 1.772 * blue]
        .map(|value| value.round() as u8)
}

/// Refuses a type or shape that a TIFF cannot hold.
pub(super) fn size(ty: ElementType, shape: &[usize]) -> io::Result<Size> {
    let refuse = |why: String| io::Error::other(format!("{why}; save it as .npy"));
    if shape.iter().product::<usize>() * ty.size() > MOST_WRITTEN_BYTES {
        return Err(refuse("it is too large for a TIFF".into()));
    }
    Size::of(shape).ok_or_else(|| {
        refuse(format!(
            "a TIFF is [height, width], with pages before or 1 to 4 channels after, not {shape:?}"
        ))
    })
}

pub(super) fn write(out: &mut dyn Write, samples: Samples<'_>) -> io::Result<()> {
    // The encoder seeks, which a pipe cannot.
    let mut file = Cursor::new(Vec::new());
    write_pages(&mut file, &samples).map_err(io::Error::other)?;
    out.write_all(file.get_ref())
}

/// The encoder's own kinds of image lack most pairs of type and channels, so this gives it the tags.
fn write_pages(file: &mut Cursor<Vec<u8>>, samples: &Samples<'_>) -> TiffResult<()> {
    let Size { pages, height, width, channels } = samples.size;
    let format = match samples.ty {
        ty if ty.is_float() => SampleFormat::IEEEFP,
        ty if ty.name().starts_with('i') => SampleFormat::Int,
        _ => SampleFormat::Uint,
    };
    let colours =
        if channels < 3 { PhotometricInterpretation::BlackIsZero } else { PhotometricInterpretation::RGB };
    let mut encoder = TiffEncoder::new(file)?;
    for page in samples.bytes.chunks_exact(samples.bytes.len() / pages) {
        let mut directory = encoder.image_directory()?;
        let start = directory.write_data(page)?;
        directory.write_tag(Tag::ImageWidth, width as u32)?;
        directory.write_tag(Tag::ImageLength, height as u32)?;
        directory.write_tag(Tag::BitsPerSample, &vec![8 * samples.ty.size() as u16; channels][..])?;
        directory.write_tag(Tag::Compression, CompressionMethod::None.to_u16())?;
        directory.write_tag(Tag::PhotometricInterpretation, colours.to_u16())?;
        directory.write_tag(Tag::StripOffsets, u32::try_from(start)?)?;
        directory.write_tag(Tag::SamplesPerPixel, channels as u16)?;
        directory.write_tag(Tag::RowsPerStrip, height as u32)?;
        directory.write_tag(Tag::StripByteCounts, page.len() as u32)?;
        directory.write_tag(Tag::SampleFormat, &vec![format.to_u16(); channels][..])?;
        if channels.is_multiple_of(2) {
            directory.write_tag(Tag::ExtraSamples, ExtraSamples::UnassociatedAlpha.to_u16())?;
        }
        directory.finish()?;
    }
    Ok(())
}
