//! 2-D and 3-D images, their formats, and safe, blocking transfers.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::Arc;

use opencl3::error_codes::CL_INVALID_VALUE;
use opencl3::memory::*;

use super::cl::{self, ClError};
use super::command::enqueue;
use super::error::ensure;
use super::memory::{Layout, check_allocation};
use super::object::{Object, Session};
use super::registry::Kind;
use super::{Context, Error, KernelAccess, Memory, Queue, Rect, Result};
use crate::types::{ChannelOrder, ChannelType, Element, ImageFormat, ImageSize};

/// How an image's pixels are spaced in host memory, in bytes. The default is densely packed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pitch {
    /// From one row to the next; 0 means that rows are adjacent.
    pub row: usize,
    /// From one slice of a 3-D image to the next; 0 means that slices are adjacent.
    pub slice: usize,
}

/// A 2-D or 3-D image on one device.
///
/// Host data is a slice of the format's [element type](ImageFormat::element), or of bytes. Transfers
/// block, and run on the device's [default queue](Context::default_queue).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Image {
    memory: Memory,
    queue: Queue,
    format: ImageFormat,
    size: ImageSize,
}

impl Context {
    /// Allocates an untyped image of zeros.
    pub fn allocate_image(&self, device: usize, format: ImageFormat, size: ImageSize) -> Result<Memory> {
        self.zeroed(self.allocate_undefined_image(device, format, size)?)
    }

    /// As [`allocate_image`](Self::allocate_image), for a caller that writes it before anything reads it.
    pub(crate) fn allocate_undefined_image(
        &self,
        device: usize,
        format: ImageFormat,
        size: ImageSize,
    ) -> Result<Memory> {
        allocate(self.session(device)?, KernelAccess::ReadWrite, format, size)
    }

    /// Makes an image of zeros. `size` is `[width, height]` or `[width, height, depth]`.
    pub fn image(
        &self,
        device: usize,
        access: KernelAccess,
        format: ImageFormat,
        size: impl Into<ImageSize>,
    ) -> Result<Image> {
        let image = self.blank_image(device, access, format, size.into())?;
        Ok(Image { memory: self.zeroed(image.memory)?, ..image })
    }

    /// Makes an image that holds a copy of `data`, whose pixels are spaced by `pitch`.
    pub fn image_from_slice<T: Element>(
        &self,
        device: usize,
        access: KernelAccess,
        format: ImageFormat,
        size: impl Into<ImageSize>,
        data: &[T],
        pitch: Pitch,
    ) -> Result<Image> {
        let image = self.blank_image(device, access, format, size.into())?;
        image.write(data, pitch).map(|()| image)
    }

    /// The formats of 2-D images that the device supports for this access.
    pub fn image_formats_2d(&self, device: usize, access: KernelAccess) -> Result<Vec<ImageFormat>> {
        supported(self.session(device)?, access, CL_MEM_OBJECT_IMAGE2D)
    }

    /// The formats of 3-D images that the device supports for this access.
    pub fn image_formats_3d(&self, device: usize, access: KernelAccess) -> Result<Vec<ImageFormat>> {
        supported(self.session(device)?, access, CL_MEM_OBJECT_IMAGE3D)
    }

    fn blank_image(
        &self,
        device: usize,
        access: KernelAccess,
        format: ImageFormat,
        size: ImageSize,
    ) -> Result<Image> {
        let memory = allocate(self.session(device)?, access, format, size)?;
        Ok(Image { memory, queue: self.default_queue(device)?, format, size })
    }
}

impl Image {
    /// The untyped image, for kernels and queues.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The layout of a pixel.
    pub fn format(&self) -> ImageFormat {
        self.format
    }

    /// Its size in pixels.
    pub fn size(&self) -> ImageSize {
        self.size
    }

    /// Replaces every pixel with those of `data`.
    pub fn write<T: Element>(&self, data: &[T], pitch: Pitch) -> Result<()> {
        let Pitch { row, slice } = self.check(data, pitch)?;
        let (raw, origin, region) = (self.memory.object().raw(), [0; 3], region(self.size));
        let (origin, region, data) = (origin.as_ptr(), region.as_ptr(), data.as_ptr().cast());
        Queue::complete(enqueue!(
            self.queue,
            &[],
            true,
            clEnqueueWriteImage(raw, CL_FALSE, origin, region, row, slice, data)
        ))
    }

    /// Copies every pixel into `data`, and leaves the padding between rows and slices as it is.
    pub fn read<T: Element>(&self, data: &mut [T], pitch: Pitch) -> Result<()> {
        let Pitch { row, slice } = self.check(data, pitch)?;
        let (raw, origin, region) = (self.memory.object().raw(), [0; 3], region(self.size));
        let (origin, region, data) = (origin.as_ptr(), region.as_ptr(), data.as_mut_ptr().cast());
        Queue::complete(enqueue!(
            self.queue,
            &[],
            true,
            clEnqueueReadImage(raw, CL_FALSE, origin, region, row, slice, data)
        ))
    }

    /// Reads every pixel, densely packed.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let mut data = bytemuck::zeroed_vec(self.memory.size() / size_of::<T>());
        self.read(&mut data, Pitch::default()).map(|()| data)
    }

    /// Checks that `data` is this image's pixels, and gives the pitch as the driver wants it.
    fn check<T: Element>(&self, data: &[T], pitch: Pitch) -> Result<Pitch> {
        let element = self.format.element();
        ensure!(T::TYPE == element || T::TYPE == u8::TYPE, "the {self} holds `{element}`, not `{}`", T::TYPE);
        let [width, rows, slices] = region(self.size);
        let rect = Rect { offset: 0, row_pitch: pitch.row, slice_pitch: pitch.slice };
        let (rect, least) = rect.resolve([width * self.format.pixel_size(), rows, slices])?;
        // The padding after the last row is optional. More than that means a wrong size or pitch.
        let most = rect.slice_pitch.max(pitch.slice).saturating_mul(slices);
        let given = size_of_val(data);
        ensure!((least..=most).contains(&given), "the {self} takes {most} bytes at this pitch, not {given}");
        Ok(Pitch { row: rect.row_pitch, slice: self.size.depth.map_or(0, |_| rect.slice_pitch) })
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.memory.fmt(f)
    }
}

/// The whole image, as the `region` of a transfer.
pub(super) fn region(size: ImageSize) -> [usize; 3] {
    [size.width, size.height, size.depth.unwrap_or(1)]
}

pub(super) fn check_support(session: &Session) -> Result<()> {
    if !session.device.capabilities().images {
        return Err(Error::NoImages { device: session.device.name().to_owned() });
    }
    Ok(())
}

fn allocate(
    session: &Arc<Session>,
    access: KernelAccess,
    format: ImageFormat,
    size: ImageSize,
) -> Result<Memory> {
    check_support(session)?;
    let (name, dims) = (session.device.name(), 2 + usize::from(size.depth.is_some()));
    let (pixels, limit) = (region(size), session.device.max_image_size(dims));
    ensure!(
        pixels.iter().zip(limit).all(|(pixels, limit)| (1..=limit).contains(pixels)),
        "a {dims}-D image on {name} has from 1 to {:?} pixels along its axes, not {:?}",
        &limit[..dims],
        &pixels[..dims]
    );
    let bytes = pixels.into_iter().fold(format.pixel_size(), usize::saturating_mul);
    check_allocation(session, bytes)?;
    let image_type = if dims == 3 { CL_MEM_OBJECT_IMAGE3D } else { CL_MEM_OBJECT_IMAGE2D };
    let formats = supported(session, access, image_type)?;
    if !formats.contains(&format) {
        return Err(Error::UnsupportedFormat { device: name.to_owned(), dims, format, supported: formats });
    }
    let description = cl_image_desc {
        image_type,
        image_width: size.width,
        image_height: size.height,
        image_depth: size.depth.unwrap_or(0),
        image_array_size: 0,
        image_row_pitch: 0,
        image_slice_pitch: 0,
        num_mip_levels: 0,
        num_samples: 0,
        buffer: null_mut(),
    };
    let object = Object::new(session, Kind::Memory, "clCreateImage", |context| {
        // SAFETY: the format and description outlive the call, and there is no host pointer.
        let image =
            unsafe { cl::Image::create(context, access.flags(), &encode(format), &description, null_mut()) }?;
        // Its reference passes to the type that holds every memory object.
        Ok(cl::Memory::new(ManuallyDrop::new(image).get()))
    })?;
    Ok(Memory::new(object, bytes, access, Layout::Image(format, size)))
}

fn supported(session: &Session, access: KernelAccess, image_type: u32) -> Result<Vec<ImageFormat>> {
    if !session.device.capabilities().images {
        return Ok(Vec::new());
    }
    let offered = session.context.call("clGetSupportedImageFormats", |context| {
        match context.get_supported_image_formats(access.flags(), image_type) {
            // Where there are none, opencl3 asks for a list of no items, which drivers refuse.
            Err(ClError(CL_INVALID_VALUE)) => Ok(Vec::new()),
            other => other,
        }
    })?;
    let is_offered = |format: &ImageFormat| {
        let wanted = encode(*format);
        offered.iter().any(|each| {
            each.image_channel_order == wanted.image_channel_order
                && each.image_channel_data_type == wanted.image_channel_data_type
        })
    };
    let with_order = |&order| ChannelType::ALL.iter().map(move |&channel| ImageFormat::new(order, channel));
    Ok(ChannelOrder::ALL.iter().flat_map(with_order).filter(is_offered).collect())
}

fn encode(format: ImageFormat) -> cl_image_format {
    cl_image_format {
        image_channel_order: match format.order {
            ChannelOrder::R => CL_R,
            ChannelOrder::Rg => CL_RG,
            ChannelOrder::Rgba => CL_RGBA,
            ChannelOrder::Bgra => CL_BGRA,
            ChannelOrder::Argb => CL_ARGB,
            ChannelOrder::A => CL_A,
            ChannelOrder::Luminance => CL_LUMINANCE,
            ChannelOrder::Intensity => CL_INTENSITY,
        },
        image_channel_data_type: match format.channel {
            ChannelType::Unorm8 => CL_UNORM_INT8,
            ChannelType::Unorm16 => CL_UNORM_INT16,
            ChannelType::Snorm8 => CL_SNORM_INT8,
            ChannelType::Snorm16 => CL_SNORM_INT16,
            ChannelType::I8 => CL_SIGNED_INT8,
            ChannelType::U8 => CL_UNSIGNED_INT8,
            ChannelType::I16 => CL_SIGNED_INT16,
            ChannelType::U16 => CL_UNSIGNED_INT16,
            ChannelType::I32 => CL_SIGNED_INT32,
            ChannelType::U32 => CL_UNSIGNED_INT32,
            ChannelType::F16 => CL_HALF_FLOAT,
            ChannelType::F32 => CL_FLOAT,
        },
    }
}
