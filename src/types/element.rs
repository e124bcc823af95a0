//! The types that buffers hold, and exact conversion of numbers into them.

use std::any::TypeId;
use std::borrow::Cow;
use std::fmt;

use half::f16;
use num_complex::Complex;

/// The strictest alignment that the host's copies of buffers have.
pub(crate) const HOST_ALIGNMENT: usize = 64;

mod sealed {
    pub trait Sealed {
        /// Adds as OpenCL's unsigned integers and floats do.
        fn accumulate(self, other: Self) -> Self;
    }
}

/// A Rust type that a buffer can hold: an [`Element`], a [`Complex`], or any other [`bytemuck::Pod`].
pub trait Storable: bytemuck::Pod + Send + Sync {}

impl<T: bytemuck::Pod + Send + Sync> Storable for T {}

/// A plain number, which a param or a scalar argument can be too.
pub trait Element: sealed::Sealed + Storable + PartialOrd + fmt::Debug + fmt::Display + Into<Number> {
    /// The same type as a value.
    const TYPE: ElementType;

    /// Converts `number` if it survives exactly, or is a float rounding to a narrower float.
    fn from_number(number: Number) -> Option<Self>;
}

/// The layout of a struct. [`ElementType::record`] makes one.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Record {
    pub(super) size: usize,
    pub(super) fields: Cow<'static, [Field]>,
}

impl Record {
    /// Its bytes, padding included.
    pub const fn size(&self) -> usize {
        self.size
    }

    /// Its fields, in order of their offsets. There are none if only its size is known.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }
}

/// One field of a [`Record`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Field {
    /// Its name.
    pub name: String,
    /// Its type, or that of its elements.
    pub ty: ElementType,
    /// Its extents if it is an array or a vector, and otherwise empty.
    pub shape: Vec<usize>,
    /// The byte of the record at which it starts.
    pub offset: usize,
}

/// A value of any [`Element`] type, held without loss.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// An integer.
    Int(i128),
    /// A floating-point number.
    Float(f64),
}

impl Number {
    /// The nearest `f64`.
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// The value as an integer, if it is a whole number.
    #[inline]
    pub fn to_int(self) -> Option<i128> {
        match self {
            Self::Int(value) => Some(value),
            Self::Float(value) if value.abs() < 9e18 => {
                (value as i64 as f64 == value).then_some((value as i64).into())
            }
            Self::Float(value) => huge_to_int(value),
        }
    }
}

/// Apart, because this conversion is a call that would otherwise be made for every value.
#[cold]
#[inline(never)]
fn huge_to_int(value: f64) -> Option<i128> {
    (value.abs() < 1e38).then_some(value as i128)
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}

impl From<usize> for Number {
    fn from(value: usize) -> Self {
        Self::Int(value as i128)
    }
}

macro_rules! sum {
    (Int $a:ident $b:ident) => {
        $a.wrapping_add($b)
    };
    (Float $a:ident $b:ident) => {
        $a + $b
    };
}

macro_rules! elements {
    ($($variant:ident $rust:ident $c:literal $class:ident $convert:expr;)*) => {
        /// The type of a buffer's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("OpenCL C's `", $c, "`.")] $variant,)*
            /// A complex number of two `f32`s, the real part first.
            C64,
            /// A complex number of two `f64`s.
            C128,
            /// A struct.
            Record(&'static Record),
        }

        impl ElementType {
            /// Every type of plain number.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The type of a buffer of `T`s. That of a struct is a record with no fields.
            ///
            /// A `T` that is empty, or aligned to more than 64 bytes, does not compile.
            #[inline(always)]
            pub fn of<T: Storable>() -> Self {
                const { assert!(size_of::<T>() > 0 && align_of::<T>() <= HOST_ALIGNMENT) };
                match TypeId::of::<T>() {
                    $(id if id == TypeId::of::<$rust>() => Self::$variant,)*
                    id if id == TypeId::of::<Complex<f32>>() => Self::C64,
                    id if id == TypeId::of::<Complex<f64>>() => Self::C128,
                    _ => Self::Record(const { &Record { size: size_of::<T>(), fields: Cow::Borrowed(&[]) } }),
                }
            }

            /// Bytes per element.
            #[inline]
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$rust>(),)*
                    Self::C64 => 8,
                    Self::C128 => 16,
                    Self::Record(record) => record.size,
                }
            }

            /// The name in Rust, such as `f32`. Every record is `record`; printing one gives its fields.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($rust),)*
                    Self::C64 => "c64",
                    Self::C128 => "c128",
                    Self::Record(_) => "record",
                }
            }

            /// The name in OpenCL C, such as `float`. A record has none, and gives that of its bytes.
            pub const fn c_name(self) -> &'static str {
                match self {
                    $(Self::$variant => $c,)*
                    Self::C64 => "float2",
                    Self::C128 => "double2",
                    Self::Record(_) => "uchar",
                }
            }

            #[inline]
            pub(crate) fn from_c_name(name: &str) -> Option<Self> {
                match name { $($c => Some(Self::$variant),)* _ => None }
            }
        }

        $(
            impl sealed::Sealed for $rust {
                #[inline]
                fn accumulate(self, other: Self) -> Self {
                    sum!($class self other)
                }
            }

            impl From<$rust> for Number {
                #[inline]
                fn from(value: $rust) -> Self {
                    Self::$class(value.into())
                }
            }

            impl Element for $rust {
                const TYPE: ElementType = ElementType::$variant;

                #[inline]
                fn from_number(number: Number) -> Option<Self> {
                    $convert(number)
                }
            }
        )*
    };
}

elements! {
    I8 i8 "char" Int integer;
    U8 u8 "uchar" Int integer;
    I16 i16 "short" Int integer;
    U16 u16 "ushort" Int integer;
    I32 i32 "int" Int integer;
    U32 u32 "uint" Int integer;
    I64 i64 "long" Int integer;
    U64 u64 "ulong" Int integer;
    F16 f16 "half" Float |number| float(number, f16::from_f64);
    F32 f32 "float" Float |number| float(number, |value| value as f32);
    F64 f64 "double" Float |number| float(number, |value| value);
}

#[inline]
fn integer<T: TryFrom<i128>>(number: Number) -> Option<T> {
    number.to_int()?.try_into().ok()
}

#[inline]
fn float<T: Copy + Into<f64>>(number: Number, round: impl Fn(f64) -> T) -> Option<T> {
    let rounded = round(number.to_f64());
    let back: f64 = rounded.into();
    let fits = match number {
        Number::Int(value) if value.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS => back == number.to_f64(),
        Number::Int(value) => huge_to_int(back) == Some(value),
        Number::Float(value) => back.is_finite() == value.is_finite(),
    };
    fits.then_some(rounded)
}

/// Evaluates an expression with `$T` naming the Rust type of an [`ElementType`]'s [`scalar`](ElementType::scalar).
macro_rules! with_element {
    ($type:expr, $T:ident => $body:expr) => {
        $crate::types::with_element!(@each $type, $T, $body, I8 i8, U8 u8, I16 i16, U16 u16, I32 i32,
            U32 u32, I64 i64, U64 u64, F16 half::f16, F32 f32, F64 f64)
    };
    (@each $type:expr, $T:ident, $body:expr, $($variant:ident $rust:ty),*) => {
        match $type.scalar() {
            $($crate::types::ElementType::$variant => {
                type $T = $rust;
                $body
            })*
            _ => unreachable!("a scalar is a plain number"),
        }
    };
}
pub(crate) use with_element;

impl ElementType {
    /// Whether this is `f16`, `f32` or `f64`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    /// Whether this is a plain number: neither complex nor a record.
    #[inline]
    pub const fn is_number(self) -> bool {
        !matches!(self, Self::C64 | Self::C128 | Self::Record(_))
    }

    /// Whether this is a record of which only the size is known.
    #[inline]
    pub(crate) fn is_opaque(self) -> bool {
        matches!(self, Self::Record(record) if record.fields.is_empty())
    }

    /// The plain numbers that it can be taken as an array of: a complex number's parts, or a record's bytes.
    #[inline(always)]
    pub(crate) fn scalar(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            Self::Record(_) => Self::U8,
            plain => plain,
        }
    }

    /// Whether either can stand for the other. A record with no fields does for any complex number or
    /// record of its size.
    #[inline(always)]
    pub(crate) fn matches(self, other: Self) -> bool {
        let is_view = |view: Self, of: Self| view.is_opaque() && !of.is_number() && view.size() == of.size();
        self == other || is_view(self, other) || is_view(other, self)
    }

    /// How many of these make a vector of `width` `scalar`s, if a whole number does.
    #[inline]
    pub(crate) fn count_in(self, scalar: Self, width: usize) -> Option<usize> {
        let bytes = scalar.size() * width.next_power_of_two();
        bytes.is_multiple_of(self.size()).then(|| bytes / self.size())
    }

    /// The element type and vector width (1 for a scalar) of a built-in type, such as `unsigned char4`.
    #[inline]
    pub(crate) fn parse_c_type(name: &str) -> Option<(Self, usize)> {
        Self::from_c_name(name).map_or_else(|| Self::parse_compound(name), |ty| Some((ty, 1)))
    }

    fn parse_compound(name: &str) -> Option<(Self, usize)> {
        let base = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let width = name[base.len()..].parse().unwrap_or(1);
        let ty = match base.strip_prefix("unsigned ") {
            Some(signed) => Self::from_c_name(&format!("u{signed}")),
            None => Self::from_c_name(base),
        }?;
        [1, 2, 3, 4, 8, 16].contains(&width).then_some((ty, width))
    }

    /// Appends `number` in this type's native bytes, if it fits by [`Element::from_number`]. It is the
    /// real part of a complex number. Only 0 fits a record.
    pub(crate) fn encode(self, number: Number, bytes: &mut impl Extend<u8>) -> Option<()> {
        if let Self::Record(record) = self {
            return (number.to_int()? == 0).then(|| bytes.extend(std::iter::repeat_n(0, record.size)));
        }
        self.to_bytes(number).map(|encoded| bytes.extend(encoded.into_iter().take(self.size())))
    }

    /// `number` in this type's native bytes and then zeros, if it fits. Nothing fits a record.
    #[inline(always)]
    pub(crate) fn to_bytes(self, number: Number) -> Option<[u8; 16]> {
        if let Self::Record(_) = self {
            return None;
        }
        let mut bytes = [0; 16];
        with_element!(self, T => bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&T::from_number(number)?)));
        Some(bytes)
    }

    /// Reads the first [`scalar`](Self::scalar) of `bytes`.
    pub(crate) fn decode(self, bytes: &[u8]) -> Number {
        with_element!(self, T => bytemuck::pod_read_unaligned::<T>(&bytes[..size_of::<T>()]).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_convert_only_when_they_survive() {
        assert_eq!(u8::from_number(Number::Float(255.0)), Some(255));
        assert_eq!(u8::from_number(Number::Int(256)), None);
        assert_eq!(i32::from_number(Number::Float(0.5)), None);
        assert_eq!(i32::from_number(Number::Float(f64::NAN)), None);
        assert_eq!(f32::from_number(Number::Int((1 << 24) + 1)), None);
        assert_eq!(f32::from_number(Number::Float(0.1)), Some(0.1));
        assert_eq!(f16::from_number(Number::Float(1e6)), None);
        assert_eq!(u64::from_number(u64::MAX.into()), Some(u64::MAX));
        assert_eq!(u64::from_number(Number::Float(1e19)), Some(10_000_000_000_000_000_000));
        assert_eq!(f64::from_number(Number::Int((1 << 53) + 1)), None);
        assert_eq!(f32::from_number(i64::MIN.into()), Some(i64::MIN as f32));
        assert_eq!(f16::from_number(Number::Int(1 << 60)), None);
    }
}
