//! nvJitLink's options as a Rust type, and their conversion to flags.

use crate::flags::Flags;

/// An option for [`Linker::option`](crate::Linker::option). Each variant's description starts with
/// the nvJitLink flag that it stands for.
///
/// If an option would have no effect, the link fails with
/// [`ErrorKind::InvalidArgument`](crate::ErrorKind::InvalidArgument).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkOption {
    /// `-lto`: turns on link-time optimisation. That is automatic if any input is a program or
    /// LTO-IR, so this option is needed only for LTO-IR inside fatbins, objects and libraries.
    Lto,
    /// `-maxrregcount`: limits the number of registers per thread. For cubins only.
    MaxRegisters(u8),
    /// `-Xptxas`: passes an argument to the assembler, such as `-v`. Can be repeated. For cubins
    /// only.
    Ptxas(String),
    /// `-g`: generates debug information.
    DebugInfo,
    /// `-lineinfo`: generates line numbers for profilers and compute-sanitizer.
    LineInfo,
    /// `-ftz`: flushes `float` denormals to zero. This option and the following ones need link-time
    /// optimisation, and do not undo a program's [`FastMath`](crate::CompileOption::FastMath).
    FlushToZero(bool),
    /// `-prec-div`: rounds `float` division exactly. The precision of square roots is fixed when a
    /// program is compiled.
    PreciseDivision(bool),
    /// `-fma`: fuses a multiplication and an addition.
    FusedMultiplyAdd(bool),
}

impl LinkOption {
    /// Adds the option's flag to `flags`.
    pub(super) fn apply(self, flags: &mut Flags) {
        match self {
            Self::Lto => flags.set("-lto"),
            Self::MaxRegisters(count) => flags.set(format!("-maxrregcount={count}")),
            Self::Ptxas(argument) => flags.add(format!("-Xptxas={argument}")),
            Self::DebugInfo => flags.set("-g"),
            Self::LineInfo => flags.set("-lineinfo"),
            Self::FlushToZero(on) => flags.set(format!("-ftz={}", u8::from(on))),
            Self::PreciseDivision(on) => flags.set(format!("-prec-div={}", u8::from(on))),
            Self::FusedMultiplyAdd(on) => flags.set(format!("-fma={}", u8::from(on))),
        }
    }
}
