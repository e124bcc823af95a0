//! clFFT's transforms, as a library call.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Mutex;

use clflow::graph::HostError;
use clflow::opencl::{Event, Foreign, RawHandle};
use clflow::opencl3::command_queue::{CL_QUEUE_CONTEXT, get_command_queue_info};

const ONE_AXIS: i32 = 1;

type Plan = usize;
/// `clfftSetup` takes a version and flags for debugging.
#[repr(C)]
struct SetupData(u32, u32, u32, u64);
type Setup = unsafe extern "C" fn(*const SetupData) -> i32;
type CreateDefaultPlan =
    unsafe extern "C" fn(*mut Plan, context: RawHandle, axes: i32, lengths: *const usize) -> i32;
type SetPlanBatchSize = unsafe extern "C" fn(Plan, usize) -> i32;
#[rustfmt::skip]
type EnqueueTransform = unsafe extern "C" fn(
    Plan, direction: i32, queues: u32, *mut RawHandle, waits: u32, *const RawHandle, events: *mut RawHandle,
    inputs: *mut RawHandle, outputs: *mut RawHandle, scratch: *mut c_void,
) -> i32;

pub struct Fft {
    create_default_plan: CreateDefaultPlan,
    set_plan_batch_size: SetPlanBatchSize,
    enqueue_transform: EnqueueTransform,
    teardown: unsafe extern "C" fn() -> i32,
    /// A plan holds for one context and shape, and a call may be given any device and size.
    plans: Mutex<HashMap<(usize, [usize; 2]), Plan>>,
}

fn check(function: &str, status: i32) -> Result<(), HostError> {
    if status == 0 { Ok(()) } else { Err(format!("{function} returned {status}").into()) }
}

impl Fft {
    pub fn load() -> Result<Self, HostError> {
        let library = super::load::library("clFFT", "libclfft-dev")?;
        // SAFETY: the types are those of `clFFT.h`, and `clfftSetup` only reads its argument.
        unsafe {
            check("clfftSetup", library.get::<Setup>(b"clfftSetup")?(&SetupData(2, 12, 2, 0)))?;
            Ok(Self {
                create_default_plan: *library.get(b"clfftCreateDefaultPlan")?,
                set_plan_batch_size: *library.get(b"clfftSetPlanBatchSize")?,
                enqueue_transform: *library.get(b"clfftEnqueueTransform")?,
                teardown: *library.get(b"clfftTeardown")?,
                plans: Mutex::default(),
            })
        }
    }

    /// Takes a matrix of `c64` and a direction, -1 for forward or 1 for backward. Transforms each row in place.
    pub fn rows(&self, call: Foreign<'_>) -> Result<Option<Event>, HostError> {
        let ([shape], [direction]) = (call.shapes, call.scalars) else {
            return Err("it takes a matrix and a direction".into());
        };
        let shape: [usize; 2] = shape[..].try_into()?;
        let [rows, len] = shape;
        if call.memory[0].size() < rows * len * size_of::<[f32; 2]>() {
            return Err("the matrix must hold `c64`".into());
        }
        let (mut queue, mut memory) = (call.queue.raw()?, call.memory[0].raw()?);
        let context =
            get_command_queue_info(queue, CL_QUEUE_CONTEXT).map_err(|code| format!("error {code}"))?.to_ptr();
        let mut plans = self.plans.lock().map_err(|_| "an earlier call panicked")?;
        let plan = match plans.entry((context as usize, shape)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let mut plan = 0;
                // SAFETY: the context is alive, and there is one length for the one axis.
                let status =
                    unsafe { (self.create_default_plan)(&mut plan, context as RawHandle, ONE_AXIS, &len) };
                check("clfftCreateDefaultPlan", status)?;
                // SAFETY: the plan has just been made.
                check("clfftSetPlanBatchSize", unsafe { (self.set_plan_batch_size)(plan, rows) })?;
                *new.insert(plan)
            }
        };
        let direction = direction.to_f64() as i32;
        // SAFETY: the handles are alive and of the plan's context, and the buffer has the plan's size.
        #[rustfmt::skip]
        let status = unsafe {
            (self.enqueue_transform)(plan, direction, 1, &mut queue, 0, null(), null_mut(), &mut memory, null_mut(), null_mut())
        };
        check("clfftEnqueueTransform", status).map(|()| None)
    }
}

impl Drop for Fft {
    fn drop(&mut self) {
        // SAFETY: no call is under way, and the plans go with `self`.
        unsafe { (self.teardown)() };
    }
}
