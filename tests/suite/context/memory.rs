//! Typed buffers, images and samplers.

use clflow::opencl::{Buffer, KernelAccess, NdRange, Pitch, Source};
use clflow::{Addressing, ChannelOrder, ChannelType, Filter, ImageFormat, Sampling};

use super::{adder, assert_refused, buffer, launch, on_each_device};

const RGBA8: ImageFormat = ImageFormat::new(ChannelOrder::Rgba, ChannelType::U8);
const RGBA_FLOAT: ImageFormat = ImageFormat::new(ChannelOrder::Rgba, ChannelType::F32);

#[test]
fn buffers_start_as_zeros_and_read_back_what_was_written() {
    on_each_device(|context, device| {
        for access in [KernelAccess::ReadWrite, KernelAccess::ReadOnly, KernelAccess::WriteOnly] {
            let x = context.buffer::<f64>(device, access, 4).unwrap();
            x.write(1, &[1.5, 2.5]).unwrap();
            x.write(4, &[]).unwrap();
            assert_eq!(x.to_vec().unwrap(), [0.0, 1.5, 2.5, 0.0]);
            let mut tail = [9.0; 2];
            x.read(2, &mut tail).unwrap();
            assert_eq!((tail, x.len(), x.memory().access()), ([2.5, 0.0], 4, access));
            // SAFETY: the buffer is alive.
            let seen_by_driver = unsafe { context.adopt_memory(device, x.memory().raw().unwrap()) }.unwrap();
            assert_eq!(seen_by_driver.access(), access);
        }
    });
}

#[test]
fn sizes_that_do_not_fit_are_refused() {
    on_each_device(|context, device| {
        let x = buffer(context, device, &[1u32, 2, 3]);
        assert_refused(x.write(2, &[0, 0]), "past the end");
        assert_refused(x.read(usize::MAX / 4, &mut [0]), "past the end");
        assert_refused(
            context.buffer::<u64>(device, KernelAccess::ReadWrite, usize::MAX),
            "more than any memory",
        );
        assert_refused(context.allocate(device, usize::MAX), "in one allocation");
        assert_refused(context.allocate(device, 0), "0 bytes");
        assert_refused(Buffer::<u64>::from_memory(context, x.memory().clone()), "not an array of `u64`");
        assert_eq!(x.to_vec().unwrap(), [1, 2, 3]);
    });
}

#[test]
fn kernels_work_on_buffers_backed_by_host_memory() {
    on_each_device(|context, device| {
        let mut own = [1, 2, 3];
        // SAFETY: `own` outlives the buffer, and is not touched meanwhile.
        let over = unsafe { context.buffer_over(device, KernelAccess::ReadWrite, own.as_mut_ptr(), 3) };
        for x in [context.host_buffer(device, KernelAccess::ReadWrite, &[1, 2, 3]).unwrap(), over.unwrap()] {
            launch(context, &adder(context, &x, 10), NdRange::new([3])).unwrap();
            assert_eq!(x.to_vec().unwrap(), [11, 12, 13]);
        }
    });
}

#[test]
fn a_sub_buffer_views_its_parent_and_keeps_it_alive() {
    on_each_device(|context, device| {
        let step = context.devices()[device].capabilities().sub_buffer_alignment;
        let whole = context.buffer::<i32>(device, KernelAccess::ReadWrite, step).unwrap();
        let inner = whole.memory().sub_buffer(step..4 * step).unwrap().sub_buffer(step..step + 8).unwrap();
        let inner = Buffer::from_memory(context, inner).unwrap();
        launch(context, &adder(context, &inner, 5), NdRange::new([2])).unwrap();
        assert_eq!(whole.to_vec().unwrap()[step / 2 - 1..][..4], [0, 5, 5, 0]);
        assert_refused(whole.memory().sub_buffer(1..9), "multiple of");
        assert_refused(whole.memory().sub_buffer(0..0), "empty");
        assert_refused(whole.memory().sub_buffer(step..5 * step), "past the end");
        drop(whole);
        assert_eq!(inner.to_vec().unwrap(), [5, 5]);
    });
}

#[test]
fn images_honour_row_and_slice_pitch() {
    on_each_device(|context, device| {
        let access = KernelAccess::ReadOnly;
        let padded: Vec<u8> = (0..80).collect();
        let rows =
            |starts: &[usize]| starts.iter().flat_map(|&at| padded[at..at + 8].to_vec()).collect::<Vec<_>>();

        let flat = context.image_from_slice(
            device,
            access,
            RGBA8,
            [2, 2],
            &padded[..20],
            Pitch { row: 12, slice: 0 },
        );
        assert_eq!(flat.unwrap().to_vec::<u8>().unwrap(), rows(&[0, 12]));

        let pitch = Pitch { row: 12, slice: 36 };
        let deep = context.image_from_slice(device, access, RGBA8, [2, 2, 2], &padded[..72], pitch).unwrap();
        assert_eq!(deep.to_vec::<u8>().unwrap(), rows(&[0, 12, 36, 48]));
        let mut back = [255u8; 72];
        deep.read(&mut back, pitch).unwrap();
        let pixel = |at: u8| at % 36 < 24 && at % 12 < 8;
        assert_eq!(back.to_vec(), (0..72).map(|at| if pixel(at) { at } else { 255 }).collect::<Vec<_>>());

        assert_refused(deep.write(&padded[..55], pitch), "takes 72 bytes");
        assert_refused(deep.write(&padded, pitch), "takes 72 bytes");
        assert_refused(deep.write(&padded, Pitch { row: 4, slice: 0 }), "row pitch");
        assert_refused(deep.write(&padded, Pitch { row: usize::MAX, slice: 0 }), "bytes");
        assert_refused(deep.to_vec::<f32>(), "holds `u8`");
        assert_refused(context.image(device, access, RGBA8, [0, 4]), "from 1 to");
    });
}

#[test]
fn exactly_the_listed_image_formats_can_be_made() {
    on_each_device(|context, device| {
        let access = KernelAccess::ReadOnly;
        let listed = context.image_formats_2d(device, access).unwrap();
        assert!(
            listed.contains(&RGBA_FLOAT)
                && context.image_formats_3d(device, access).unwrap().contains(&RGBA8)
        );
        for &order in ChannelOrder::ALL {
            for format in ChannelType::ALL.iter().map(|&channel| ImageFormat::new(order, channel)) {
                let image = context.image(device, access, format, [3, 2]);
                if listed.contains(&format) {
                    assert_eq!(image.unwrap().to_vec::<u8>().unwrap(), vec![0; 6 * format.pixel_size()]);
                } else {
                    assert_refused(image, &format!("no 2-D images of format `{format}`"));
                }
            }
        }
    });
}

#[test]
fn a_kernel_reads_an_image_as_its_sampler_says() {
    let source = Source::new(
        "kernel void at(read_only image2d_t image, sampler_t how, float x, global float* out) {
             *out = read_imagef(image, how, (float2)(x, 0.5f)).x;
         }",
    );
    on_each_device(|context, device| {
        let pixels = [2.0f32, 0.0, 0.0, 0.0, 4.0, 0.0, 0.0, 0.0];
        let access = KernelAccess::ReadOnly;
        let image =
            context.image_from_slice(device, access, RGBA_FLOAT, [2, 1], &pixels, Pitch::default()).unwrap();
        let out = buffer(context, device, &[0.0f32]);
        let mut kernel = context.program(device, &source).unwrap().kernel("at").unwrap();
        let deep = context.image(device, access, RGBA_FLOAT, [2, 2, 2]).unwrap();
        assert_refused(kernel.set_memory(0, Some(deep.memory())), "is a `image2d_t`");
        assert_refused(kernel.set_memory(0, Some(out.memory())), "is a `image2d_t`");
        assert_refused(kernel.set_memory(3, Some(image.memory())), "is a `__global float*`");
        kernel.set_memory(0, Some(image.memory())).unwrap();
        kernel.set_memory(3, Some(out.memory())).unwrap();

        let plain = Sampling::default();
        for (sampling, x, expected) in [
            (plain, 9.0f32, 4.0),
            (Sampling { addressing: Addressing::Clamp, ..plain }, 9.0, 0.0),
            (Sampling { filter: Filter::Linear, ..plain }, 1.0, 3.0),
            (Sampling { normalized: true, addressing: Addressing::Repeat, ..plain }, 1.25, 2.0),
        ] {
            let sampler = context.sampler(device, sampling).unwrap();
            kernel.set_sampler(1, &sampler).unwrap();
            kernel.set_scalar(2, x).unwrap();
            launch(context, &kernel, NdRange::new([1])).unwrap();
            assert_eq!(out.to_vec().unwrap(), [expected], "{sampler}");
        }
        assert_refused(
            context.sampler(device, Sampling { addressing: Addressing::Repeat, ..plain }),
            "normalized",
        );
    });
}

#[test]
fn new_memory_holds_nothing_of_what_was_freed() {
    const BYTES: usize = 4096;
    on_each_device(|context, device| {
        // Each round leaves its marks for the allocator to hand out in the next.
        for _ in 0..8 {
            let untyped = context.allocate(device, BYTES).unwrap();
            let bytes = Buffer::<u8>::from_memory(context, untyped).unwrap();
            assert_eq!(bytes.to_vec().unwrap(), [0; BYTES]);
            bytes.fill(0xa5).unwrap();

            let pinned = context.pinned(device, BYTES).unwrap();
            // SAFETY: it has this many bytes, and no other user.
            let pinned = unsafe { std::slice::from_raw_parts_mut(pinned.as_ptr(), BYTES) };
            assert_eq!(pinned, [0; BYTES]);
            pinned.fill(0xa5);
        }
    });
}
