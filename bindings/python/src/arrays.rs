//! Passes NumPy arrays in, and copies or views of buffers out.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::path::PathBuf;
use std::ptr::null_mut;

use clflow::ElementType;
use clflow::file::Array;
use clflow::graph::{BufferInfo, Bytes};
use clflow::run::KeptMemory;
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::{error, waiting};

/// A copy of this many bytes takes about as long as a switch of threads may, so a larger one releases the GIL.
const LARGE_COPY: usize = 1 << 20;

/// The dtypes that have been needed so far.
static DTYPES: Mutex<BTreeMap<ElementType, Py<PyArrayDescr>>> = Mutex::new(BTreeMap::new());

pub type Dtype<'py> = Bound<'py, PyArrayDescr>;

/// Calls a function of `clflow._arrays`.
fn helper<'py>(name: &str, argument: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    argument.py().import("clflow._arrays")?.call_method1(name, (argument,))
}

pub fn dtype_of(py: Python<'_>, ty: ElementType) -> PyResult<Bound<'_, PyArrayDescr>> {
    let known = DTYPES.lock().get(&ty).map(|dtype| dtype.clone_ref(py));
    if let Some(dtype) = known {
        return Ok(dtype.into_bound(py));
    }
    let dtype =
        helper("parse_dtype", ty.to_numpy().into_pyobject(py)?.as_any())?.cast_into::<PyArrayDescr>()?;
    DTYPES.lock().entry(ty).or_insert_with(|| dtype.clone().unbind());
    Ok(dtype)
}

/// The type for anything that `numpy.dtype` takes.
pub fn element_type(dtype: &Bound<'_, PyAny>) -> PyResult<ElementType> {
    let known = DTYPES.lock().iter().find(|(_, known)| known.is(dtype)).map(|(ty, _)| *ty);
    if let Some(ty) = known {
        return Ok(ty);
    }
    let text: String = helper("describe_dtype", dtype)?.extract()?;
    let ty = ElementType::from_numpy(&text).map_err(|why| error::argument(format!("{dtype}: {why}")))?;
    dtype_of(dtype.py(), ty)?;
    Ok(ty)
}

/// The elements of an array, dense and in native order, for a thread that is not attached.
pub struct Elements {
    pub ty: ElementType,
    pub shape: Vec<usize>,
    start: *const u8,
    len: usize,
    _array: Py<PyUntypedArray>,
}

// SAFETY: the pointer is into the array, which is kept alive and is only read.
unsafe impl Send for Elements {}
// SAFETY: as above.
unsafe impl Sync for Elements {}

impl Elements {
    /// Takes `value` as it is if that is a dense array of `wanted`, and otherwise converts it as the library
    /// converts data files.
    pub fn converted(name: &str, value: &Bound<'_, PyAny>, wanted: ElementType) -> PyResult<Self> {
        let py = value.py();
        // A subclass may be more than its elements, as a masked array is.
        if let Ok(array) = value.cast_exact::<PyUntypedArray>()
            && array.is_c_contiguous()
            && array.dtype().is_equiv_to(&dtype_of(py, wanted)?)
        {
            return Ok(Self::dense(array, wanted));
        }
        let refusal = |why: &dyn std::fmt::Display| error::argument(format!("`{name}`: {why}"));
        let given = Self::of(value).map_err(|why| refusal(why.value(py)))?;
        if given.ty == wanted {
            return Ok(given);
        }
        let converted = waiting::briefly(py, move || given.to_array().convert(wanted))?;
        let array = copy(py, &converted.map_err(|why| refusal(&why))?)?;
        Ok(Self::dense(array.cast()?, wanted))
    }

    /// Takes anything that `numpy.asarray` does, with the type that it has.
    pub fn of(value: &Bound<'_, PyAny>) -> PyResult<Self> {
        let array = helper("dense", value)?.cast_into::<PyUntypedArray>()?;
        Ok(Self::dense(&array, element_type(&array.dtype())?))
    }

    fn dense(array: &Bound<'_, PyUntypedArray>, ty: ElementType) -> Self {
        assert!(array.is_c_contiguous() && array.dtype().itemsize() == ty.size());
        let len = array.len() * ty.size();
        Self { ty, shape: array.shape().to_vec(), start: data(array), len, _array: array.clone().unbind() }
    }

    /// Copies them if they are a view of a buffer, which setting another value might change first.
    pub fn apart_from_buffers(self, py: Python<'_>) -> PyResult<Self> {
        if KeptMemory::of(self.bytes()).is_none() {
            return Ok(self);
        }
        let array = from_bytes(py, self.ty, &self.shape, self.bytes())?;
        Ok(Self::dense(array.cast()?, self.ty))
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: a dense array has these bytes, and NumPy does not resize one that has other references.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    fn to_array(&self) -> Array {
        Array::from_bytes(self.ty, &self.shape, self.bytes().to_vec()).expect("the bytes are the shape's")
    }
}

fn data(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: it is an array, and the thread is attached.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// The base of a view, which keeps its memory allocated.
#[pyclass(frozen, module = "clflow._clflow")]
struct HostMemory {
    _kept: KeptMemory,
}

/// How a whole buffer looks as an array.
#[derive(Clone)]
pub struct Form {
    pub ty: ElementType,
    pub shape: Vec<usize>,
}

impl Form {
    pub fn of(buffer: BufferInfo<'_>) -> Self {
        Self { ty: buffer.element_type(), shape: buffer.shape().to_vec() }
    }

    /// The bytes of an access are flat if it has a range, even one that covers all of the buffer.
    pub fn lend(self, bytes: Bytes<'_>, has_range: bool) -> Lent {
        let Self { ty, shape } = self;
        let shape_of = |bytes: &[u8]| match bytes.len() / ty.size() {
            len if !has_range && len == shape.iter().product::<usize>() => shape,
            len => vec![len],
        };
        match bytes {
            Bytes::Read(bytes) => Lent::readable(ty, shape_of(bytes), bytes),
            Bytes::Write(bytes) => Lent::writable(ty, shape_of(bytes), bytes),
        }
    }
}

/// Host memory that the library has lent. It may be used only as long as the call or loan that gave it lasts.
pub struct Lent {
    ty: ElementType,
    shape: Vec<usize>,
    start: *mut u8,
    len: usize,
    is_writable: bool,
}

// SAFETY: the bytes are lent to the call, whichever thread goes on with it.
unsafe impl Send for Lent {}

impl Lent {
    pub fn readable(ty: ElementType, shape: Vec<usize>, bytes: &[u8]) -> Self {
        assert_eq!(shape.iter().product::<usize>() * ty.size(), bytes.len(), "the bytes are the shape's");
        Self { ty, shape, start: bytes.as_ptr().cast_mut(), len: bytes.len(), is_writable: false }
    }

    pub fn writable(ty: ElementType, shape: Vec<usize>, bytes: &mut [u8]) -> Self {
        let readable = Self::readable(ty, shape, bytes);
        Self { start: bytes.as_mut_ptr(), is_writable: true, ..readable }
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: they are still lent.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    /// An array over the memory, which keeps it allocated for as long as any view of it lives. Memory that
    /// cannot be kept is copied to some that can.
    pub fn view<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (base, start) = match KeptMemory::of(self.bytes()) {
            Some(kept) => (Bound::new(py, HostMemory { _kept: kept })?.into_any(), self.start),
            None => {
                let stand_in = self.copy(py)?;
                let start = data(stand_in.cast()?);
                (stand_in, start)
            }
        };
        let flags = if self.is_writable { NPY_ARRAY_WRITEABLE } else { 0 };
        // SAFETY: the memory has the shape's bytes, and the base that is set next keeps it.
        let array = unsafe { new_array(py, self.ty, &self.shape, start, flags) }?;
        // SAFETY: the array is new and has no base, so this takes the reference and cannot fail.
        unsafe { PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), base.into_ptr()) };
        Ok(array.into_any())
    }

    /// Ends the loan to a [`view`](Self::view) of it, which can only be read from now on.
    pub fn take_back(&self, view: &Bound<'_, PyAny>) -> PyResult<()> {
        let view = view.cast::<PyUntypedArray>()?;
        if self.is_writable && data(view) != self.start && view.len() * view.dtype().itemsize() == self.len {
            // SAFETY: the view is of a stand-in with this many bytes, and the memory is lent for writing.
            unsafe { data(view).copy_to(self.start, self.len) };
        }
        // SAFETY: it is an array, the thread is attached, and this is what `PyArray_CLEARFLAGS` does.
        unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(view.as_array_ptr())).flags &= !NPY_ARRAY_WRITEABLE };
        Ok(())
    }

    /// An array of the caller's own.
    pub fn copy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        from_bytes(py, self.ty, &self.shape, self.bytes())
    }

    pub fn to_python<'py>(&self, py: Python<'py>, copy: bool) -> PyResult<Bound<'py, PyAny>> {
        if copy { self.copy(py) } else { self.view(py) }
    }
}

/// With null `data`, NumPy allocates the elements.
///
/// # Safety
/// Any other `data` must hold the shape's bytes for as long as the array lives.
unsafe fn new_array<'py>(
    py: Python<'py>,
    ty: ElementType,
    shape: &[usize],
    data: *mut u8,
    flags: c_int,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let dtype = dtype_of(py, ty)?.into_dtype_ptr();
    let axes = shape.len() as c_int;
    // No shape is too large to address, so its extents have the same bits as NumPy's.
    let extents = shape.as_ptr().cast::<npy_intp>().cast_mut();
    // SAFETY: NumPy takes the reference to the dtype, only reads the extents, and returns an array or null.
    unsafe {
        let class = npyffi::get_type_object(py, NpyTypes::PyArray_Type);
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            class,
            dtype,
            axes,
            extents,
            null_mut(),
            data.cast(),
            flags,
            null_mut(),
        );
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}

pub fn from_bytes<'py>(
    py: Python<'py>,
    ty: ElementType,
    shape: &[usize],
    bytes: &[u8],
) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: there is no data.
    let array = unsafe { new_array(py, ty, shape, null_mut(), 0) }?;
    assert_eq!(array.len() * array.dtype().itemsize(), bytes.len(), "the bytes are the shape's");
    let target = data(&array).expose_provenance();
    // SAFETY: the new array has this many bytes, and nothing else knows of it.
    let fill =
        || unsafe { bytes.as_ptr().copy_to(std::ptr::with_exposed_provenance_mut(target), bytes.len()) };
    if bytes.len() < LARGE_COPY {
        fill()
    } else {
        py.detach(fill)
    }
    Ok(array.into_any())
}

fn copy<'py>(py: Python<'py>, array: &Array) -> PyResult<Bound<'py, PyAny>> {
    from_bytes(py, array.element_type(), array.shape(), array.bytes())
}

#[pyfunction]
pub fn load_array(py: Python<'_>, path: PathBuf) -> PyResult<Bound<'_, PyAny>> {
    copy(py, &waiting::interruptibly(py, || Array::load(path), &|| {})?.map_err(error::file)?)
}

#[pyfunction]
pub fn save_array(path: PathBuf, array: &Bound<'_, PyAny>) -> PyResult<()> {
    let elements = Elements::of(array)?;
    waiting::briefly(array.py(), move || elements.to_array().save(path))?.map_err(error::file)
}
