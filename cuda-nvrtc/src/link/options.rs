//! nvJitLink's options, typed.

use crate::flags::Flags;

/// An option for [`Linker::option`](crate::Linker::option). Each says the flag that it stands for.
///
/// One that would have no effect fails the link with
/// [`ErrorKind::InvalidArgument`](crate::ErrorKind::InvalidArgument).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkOption {
    /// `-lto`: link-time optimisation. It is on if any input is a program or LTO-IR, so this is
    /// only for LTO-IR inside fatbins, objects and libraries.
    Lto,
    /// `-maxrregcount`: the most registers for a thread. For cubins only.
    MaxRegisters(u8),
    /// `-Xptxas`: one more argument for the assembler, such as `-v`. For cubins only.
    Ptxas(String),
    /// `-g`: debug information.
    DebugInfo,
    /// `-lineinfo`: line numbers for profilers and compute-sanitizer.
    LineInfo,
    /// `-ftz`: flushes `float` denormals to zero. This and the rest need link-time optimisation,
    /// and do not undo a program's [`FastMath`](crate::CompileOption::FastMath).
    FlushToZero(bool),
    /// `-prec-div`: rounds `float` division exactly. Roots are settled when compiling.
    PreciseDivision(bool),
    /// `-fma`: fuses a multiplication and an addition.
    FusedMultiplyAdd(bool),
}

impl LinkOption {
    pub(super) fn apply(self, flags: &mut Flags) {
        match self {
            Self::Lto => flags.set("-lto"),
            Self::MaxRegisters(most) => flags.set(format!("-maxrregcount={most}")),
            Self::Ptxas(argument) => flags.add(format!("-Xptxas={argument}")),
            Self::DebugInfo => flags.set("-g"),
            Self::LineInfo => flags.set("-lineinfo"),
            Self::FlushToZero(on) => flags.set(format!("-ftz={}", u8::from(on))),
            Self::PreciseDivision(on) => flags.set(format!("-prec-div={}", u8::from(on))),
            Self::FusedMultiplyAdd(on) => flags.set(format!("-fma={}", u8::from(on))),
        }
    }
}
