//! The types that buffers hold, and exact conversion of numbers into them.

use std::fmt;
use std::str::FromStr;

use half::f16;

use super::{ParseError, did_you_mean};

mod sealed {
    pub trait Sealed {
        /// Adds as OpenCL's unsigned integers and floats do.
        fn accumulate(self, other: Self) -> Self;
    }
}

/// A Rust type that a buffer can hold.
pub trait Element:
    sealed::Sealed + bytemuck::Pod + PartialOrd + fmt::Debug + fmt::Display + Send + Sync + Into<Number>
{
    /// The same type as a value.
    const TYPE: ElementType;

    /// Converts `number` if it survives exactly, or is a float rounding to a narrower float.
    fn from_number(number: Number) -> Option<Self>;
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
        }

        impl ElementType {
            /// Every type.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// Bytes per element.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => size_of::<$rust>(),)* }
            }

            /// The name in Rust, such as `f32`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($rust),)* }
            }

            /// The name in OpenCL C, such as `float`.
            pub const fn c_name(self) -> &'static str {
                match self { $(Self::$variant => $c,)* }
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

/// Evaluates an expression with `$T` naming the Rust type of an [`ElementType`].
macro_rules! with_element {
    ($type:expr, $T:ident => $body:expr) => {
        $crate::types::with_element!(@each $type, $T, $body, I8 i8, U8 u8, I16 i16, U16 u16, I32 i32,
            U32 u32, I64 i64, U64 u64, F16 half::f16, F32 f32, F64 f64)
    };
    (@each $type:expr, $T:ident, $body:expr, $($variant:ident $rust:ty),*) => {
        match $type {
            $($crate::types::ElementType::$variant => {
                type $T = $rust;
                $body
            })*
        }
    };
}
pub(crate) use with_element;

impl ElementType {
    /// Whether this is `f16`, `f32` or `f64`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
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

    /// Appends `number` in this type's native bytes, if it fits by [`Element::from_number`].
    pub(crate) fn encode(self, number: Number, bytes: &mut impl Extend<u8>) -> Option<()> {
        self.to_bytes(number).map(|encoded| bytes.extend(encoded.into_iter().take(self.size())))
    }

    /// `number` in this type's native bytes and then zeros, if it fits.
    #[inline(always)]
    pub(crate) fn to_bytes(self, number: Number) -> Option<[u8; 16]> {
        let mut bytes = [0; 16];
        with_element!(self, T => bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&T::from_number(number)?)));
        Some(bytes)
    }

    /// Reads the first element of `bytes`.
    pub(crate) fn decode(self, bytes: &[u8]) -> Number {
        with_element!(self, T => bytemuck::pod_read_unaligned::<T>(&bytes[..self.size()]).into())
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for ElementType {
    type Err = ParseError;

    /// Takes the Rust or the OpenCL C name, in any case.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let names = |ty: &Self| [ty.name(), ty.c_name()];
        let matches = |ty: &&Self| names(ty).iter().any(|name| name.eq_ignore_ascii_case(text.trim()));
        Self::ALL.iter().find(matches).copied().ok_or_else(|| {
            let all: Vec<_> = Self::ALL.iter().map(|ty| ty.name()).collect();
            let vector = |ty: &Self| Some((*ty, text.strip_prefix(ty.c_name())?.parse::<u8>().ok()?));
            let hint = match Self::ALL.iter().find_map(vector) {
                Some((ty, width @ (2 | 4))) => {
                    format!("; a buffer of vectors has the type `{ty}` and a last axis of {width}")
                }
                _ => did_you_mean(text, Self::ALL.iter().flat_map(names)),
            };
            ParseError::new(text, format!("unknown type `{text}` (the types are {}){hint}", all.join(" ")))
        })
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

    #[test]
    fn types_parse_by_either_name_in_any_case() {
        assert_eq!("Float".parse(), Ok(ElementType::F32));
        assert!("flaot".parse::<ElementType>().unwrap_err().to_string().contains("did you mean `float`"));
        assert!(
            "float4".parse::<ElementType>().unwrap_err().to_string().contains("`f32` and a last axis of 4")
        );
    }
}
