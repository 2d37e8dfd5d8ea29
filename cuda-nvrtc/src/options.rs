//! NVRTC's options, typed.

use std::path::PathBuf;

use crate::flags::Flags;

/// An option for [`Program::option`](crate::Program::option). Each says the flag that it stands
/// for.
///
/// One that this NVRTC is too old for, or that the kind of output has no use for, fails the
/// compilation with [`ErrorKind::InvalidArgument`](crate::ErrorKind::InvalidArgument).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CompileOption {
    /// `--relocatable-device-code`: code that can be linked.
    Relocatable,
    /// `--extensible-whole-program`: a whole program that may call the device runtime.
    ExtensibleWholeProgram,
    /// `--Ofast-compile`: gives up optimisations for time, from 1 (few) to 3 (most). Newer than
    /// 12.4.
    FastCompile(u8),
    /// `--maxrregcount`: the most registers for a thread. For cubins only.
    MaxRegisters(u8),
    /// `--ptxas-options`: one more argument for the assembler, such as `-v`. For cubins only.
    Ptxas(String),
    /// `--extra-device-vectorization`: vectorises more.
    ExtraVectorization,
    /// `--jump-table-density`: how full a `switch` must be, in percent, to become a jump table.
    JumpTableDensity(u8),
    /// `--device-stack-protector`: canaries on the stack. For cubins only. Newer than 12.4.
    StackProtector,
    /// `--frandom-seed`: the seed of generated symbols' names. Newer than 12.4.
    RandomSeed(u32),
    /// `--gen-opt-lto`: optimises before the link too. For LTO-IR only.
    OptimizeLtoIr,
    /// `--restrict`: promises that no two of a kernel's pointers alias.
    Restrict,
    /// `--split-compile`: optimises on up to this many threads, or on all cores with 0. NVRTC 12.4
    /// takes it only for LTO-IR.
    SplitCompile(u32),

    /// `--use_fast_math`: approximate functions, division and roots, and denormals flushed. The
    /// next four override it. A link has one setting each of `--ftz`, `--prec-div` and `--fmad`, so
    /// its programs must agree in them, and LTO-IR on its own cannot have them.
    FastMath,
    /// `--ftz`: flushes `float` denormals to zero.
    FlushToZero(bool),
    /// `--prec-div`: rounds `float` division exactly, as by default.
    PreciseDivision(bool),
    /// `--prec-sqrt`: rounds `float` roots exactly, as by default.
    PreciseSqrt(bool),
    /// `--fmad`: fuses a multiplication and an addition, as by default.
    FusedMultiplyAdd(bool),

    /// `--undefine-macro`: cancels an earlier definition.
    Undefine(String),
    /// `--pre-include`: includes one more header before the source.
    PreInclude(PathBuf),
    /// `--no-source-include`: `#include "…"` does not look beside the including file. Some of
    /// CUDA's own headers need it to.
    NoSourceInclude,

    /// `--std`: the C++ standard, as in `Standard(20)`. The default is 17.
    Standard(u8),
    /// `--builtin-move-forward`: `std::move` and `std::forward` with no header, as by default.
    BuiltinMoveForward(bool),
    /// `--builtin-initializer-list`: `std::initializer_list` with no header, as by default.
    BuiltinInitializerList(bool),
    /// `--device-as-default-execution-space`: what is not marked is `__device__`.
    DefaultDevice,
    /// `--device-int128`: allows `__int128`.
    Int128,
    /// `--device-float128`: allows `__float128`, from `sm_100` on.
    Float128,
    /// `--minimal`: leaves out textures and the device runtime, to compile faster.
    Minimal,

    /// `--disable-warnings`.
    NoWarnings,
    /// `--diag-error`: makes the diagnostic of this [number](crate::Diagnostic::number) an error.
    AsError(u32),
    /// `--diag-warn`: makes it a warning.
    AsWarning(u32),
    /// `--diag-suppress`: leaves it out.
    Suppress(u32),
    /// `--brief-diagnostics`: quotes no source.
    BriefDiagnostics,
    /// `--no-display-error-number`.
    NoDiagnosticNumbers,
    /// `--optimization-info=inline`: notes what is inlined.
    ReportInlining,
    /// `--time`: appends each phase's time to this CSV file, or to the log with `-`. Bypasses the
    /// cache.
    Time(PathBuf),
    /// `--fdevice-time-trace`: writes a profile of the compiler to this path plus `.json`. Bypasses
    /// the cache. Newer than 12.4.
    TimeTrace(PathBuf),

    /// `--device-debug`: debug information, and no optimisation.
    DebugInfo,
    /// `--dopt=on`: optimises even with [`DebugInfo`](Self::DebugInfo).
    Optimize,
    /// `--generate-line-info`: line numbers for profilers and compute-sanitizer.
    LineInfo,

    /// `--pch`: precompiles the includes at the top of the source, for later compilations in this
    /// process. Unlike with NVRTC alone, a changed header is noticed. This and the rest need 12.8.
    Pch,
    /// `--pch-dir`: where precompiled headers are kept.
    PchFolder(PathBuf),
    /// `--create-pch`: writes the precompiled header to this file. Bypasses the cache.
    CreatePch(PathBuf),
    /// `--use-pch`: reads it from this file, however old that is. Bypasses the cache.
    UsePch(PathBuf),
    /// `--instantiate-templates-in-pch`, as by default.
    InstantiateTemplatesInPch(bool),
}

impl CompileOption {
    pub(crate) fn apply(self, flags: &mut Flags) {
        match self {
            Self::Relocatable => flags.set("--relocatable-device-code=true"),
            Self::ExtensibleWholeProgram => flags.set("--extensible-whole-program"),
            Self::FastCompile(level @ 1..=3) => {
                let level = ["min", "mid", "max"][usize::from(level) - 1];
                flags.set(format!("--Ofast-compile={level}"));
            }
            Self::FastCompile(level) => flags.set(format!("--Ofast-compile={level}")),
            Self::MaxRegisters(most) => flags.set(format!("--maxrregcount={most}")),
            Self::Ptxas(argument) => flags.add(format!("--ptxas-options={argument}")),
            Self::ExtraVectorization => flags.set("--extra-device-vectorization"),
            Self::JumpTableDensity(least) => flags.set(format!("--jump-table-density={least}")),
            Self::StackProtector => flags.set("--device-stack-protector=true"),
            Self::RandomSeed(seed) => flags.set(format!("--frandom-seed={seed}")),
            Self::OptimizeLtoIr => flags.set("--gen-opt-lto"),
            Self::Restrict => flags.set("--restrict"),
            Self::SplitCompile(threads) => flags.set(format!("--split-compile={threads}")),

            Self::FastMath => flags.set("--use_fast_math"),
            Self::FlushToZero(on) => flags.set(format!("--ftz={on}")),
            Self::PreciseDivision(on) => flags.set(format!("--prec-div={on}")),
            Self::PreciseSqrt(on) => flags.set(format!("--prec-sqrt={on}")),
            Self::FusedMultiplyAdd(on) => flags.set(format!("--fmad={on}")),

            Self::Undefine(name) => flags.add(format!("--undefine-macro={name}")),
            Self::PreInclude(header) => flags.add_path("--pre-include=", &header),
            Self::NoSourceInclude => flags.set("--no-source-include"),

            Self::Standard(year) => flags.set(format!("--std=c++{year:02}")),
            Self::BuiltinMoveForward(on) => flags.set(format!("--builtin-move-forward={on}")),
            Self::BuiltinInitializerList(on) => {
                flags.set(format!("--builtin-initializer-list={on}"));
            }
            Self::DefaultDevice => flags.set("--device-as-default-execution-space"),
            Self::Int128 => flags.set("--device-int128"),
            Self::Float128 => flags.set("--device-float128"),
            Self::Minimal => flags.set("--minimal"),

            Self::NoWarnings => flags.set("--disable-warnings"),
            Self::AsError(number) => flags.add(format!("--diag-error={number}")),
            Self::AsWarning(number) => flags.add(format!("--diag-warn={number}")),
            Self::Suppress(number) => flags.add(format!("--diag-suppress={number}")),
            Self::BriefDiagnostics => flags.set("--brief-diagnostics=true"),
            Self::NoDiagnosticNumbers => flags.set("--no-display-error-number"),
            Self::ReportInlining => flags.set("--optimization-info=inline"),
            Self::Time(file) => flags.set_path("--time=", &file),
            Self::TimeTrace(file) => flags.set_path("--fdevice-time-trace=", &file),

            Self::DebugInfo => flags.set("--device-debug"),
            Self::Optimize => flags.set("--dopt=on"),
            Self::LineInfo => flags.set("--generate-line-info"),

            Self::Pch => {
                flags.set("--pch");
                // Otherwise each precompiled header that does not fit is a warning.
                flags.set("--pch-verbose=false");
            }
            Self::PchFolder(folder) => flags.set_path("--pch-dir=", &folder),
            Self::CreatePch(file) => flags.set_path("--create-pch=", &file),
            Self::UsePch(file) => flags.set_path("--use-pch=", &file),
            Self::InstantiateTemplatesInPch(on) => {
                flags.set(format!("--instantiate-templates-in-pch={on}"));
            }
        }
    }
}
