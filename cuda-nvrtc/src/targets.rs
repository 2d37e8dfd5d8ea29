//! Lists the architectures that can be compiled for, and chooses the NVRTC for each.

use cuda_sys::ext::{self, Activity};
use cuda_sys::nvrtc::{self as sys, Installation};
use cuda_sys::{Arch, Error, ErrorKind, Result};

/// Returns the architectures that this process can compile for, oldest first. Loads NVRTC if
/// necessary, and blocks while it loads.
///
/// These are the architectures of the [default NVRTC](Installation::get). If the default is NVRTC
/// 13 and NVRTC 12 is also installed, the list includes the older architectures for which NVRTC 12
/// is used. The [specific](Arch::specific) and [family](Arch::family) variants are not listed.
///
/// # Errors
///
/// [`ErrorKind::CompilerNotFound`], which lists every place that was tried, and
/// [`ErrorKind::Forbidden`] in the same cases as [`Program::to_cubin`](crate::Program::to_cubin).
#[doc(alias = "nvrtcGetSupportedArchs", alias = "nvrtcGetNumSupportedArchs")]
pub fn supported_archs() -> Result<Vec<Arch>> {
    let _activity = Activity::begin()?;
    let archs = archs_of_current_compiler()?;
    if ext::selected_compiler().is_some() {
        return Ok(archs);
    }
    let oldest_compiler = ext::compiler_for(Arch::new(0, 0), Installation::get()?)?;
    // If the second installation does not load, the default's architectures are still available.
    let mut all =
        ext::with_compiler(oldest_compiler, archs_of_current_compiler).unwrap_or_default();
    all.retain(|arch| archs.first().is_some_and(|oldest| arch < oldest));
    all.extend(archs);
    Ok(all)
}

fn archs_of_current_compiler() -> Result<Vec<Arch>> {
    let mut count = 0;
    // SAFETY: the pointer is valid for a write.
    unsafe { sys::nvrtcGetNumSupportedArchs(&mut count) }?;
    let mut numbers = vec![0; count as usize];
    // SAFETY: the buffer has room for the count that NVRTC reported.
    unsafe { sys::nvrtcGetSupportedArchs(numbers.as_mut_ptr()) }?;
    Ok(numbers.into_iter().map(|n| Arch::new((n / 10) as u8, (n % 10) as u8)).collect())
}

/// Runs `work`, which compiles or links for `arch`, as an [`Activity`] and with an NVRTC that
/// supports `arch`. If the caller has already selected an NVRTC, only that NVRTC is used.
pub(crate) fn with_compiler_for<R>(arch: Arch, work: impl Fn() -> Result<R>) -> Result<R> {
    let _activity = Activity::begin()?;
    if ext::selected_compiler().is_some() {
        return work();
    }
    let nvrtc = ext::compiler_for(arch, Installation::get()?)?;
    let result = ext::with_compiler(nvrtc, &work);
    // The default may be NVRTC 12 to suit this machine's driver, while `arch` is a newer
    // architecture of another machine.
    if is_unsupported(&result)
        && let Some(other) = ext::alternative_to(nvrtc)?
    {
        let retried = ext::with_compiler(other, &work);
        if !is_unsupported(&retried) {
            return retried;
        }
    }
    result
}

fn is_unsupported<R>(result: &Result<R>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported)
}

/// Fails unless the current NVRTC can compile for `arch`.
pub(crate) fn check_supported(arch: Arch) -> Result<()> {
    let mut supported = Vec::new();
    for base in archs_of_current_compiler()? {
        supported.push(base);
        if base.major() >= 9 {
            supported.push(base.specific());
        }
        if base.major() >= 10 {
            supported.push(base.family());
        }
    }
    if supported.contains(&arch) {
        return Ok(());
    }
    supported.sort();
    let nvrtc = Installation::get()?;
    let (major, _) = nvrtc.version()?;
    let names: Vec<_> = supported.iter().map(Arch::to_string).collect();
    let mut message = format!("{nvrtc:?} cannot compile for {arch}, only for {}", names.join(", "));
    if major >= 13 && supported.first().is_some_and(|&oldest| arch < oldest) {
        message += ". Older devices need NVRTC 12: run `pip install nvidia-cuda-nvrtc-cu12`";
    }
    Err(Error::new(ErrorKind::Unsupported, message))
}
