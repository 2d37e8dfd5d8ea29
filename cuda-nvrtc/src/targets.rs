//! The architectures that can be compiled for, and the NVRTC that each one gets.

use cuda_sys::ext::{self, Activity};
use cuda_sys::nvrtc as sys;

use crate::{Arch, Error, ErrorKind, Installation, Result};

/// The architectures that this process can compile for, oldest first. Loads NVRTC if need be, and
/// blocks for that.
///
/// They are those of the [default NVRTC](Installation::get). If that is NVRTC 13 and NVRTC 12 is
/// installed too, they include the older ones that NVRTC 12 is used for. Their
/// [specific](Arch::specific) and [family](Arch::family) forms are not listed.
///
/// # Errors
///
/// [`ErrorKind::CompilerNotFound`], listing every place tried, and [`ErrorKind::Forbidden`] as for
/// [`Program::to_cubin`](crate::Program::to_cubin).
#[doc(alias = "nvrtcGetSupportedArchs", alias = "nvrtcGetNumSupportedArchs")]
pub fn supported_archs() -> Result<Vec<Arch>> {
    let _activity = Activity::begin()?;
    let mut archs = archs_of_current_compiler()?;
    if ext::selected_compiler().is_none() {
        let for_oldest = ext::compiler_for(Arch::new(0, 0), Installation::get()?)?;
        // A second installation that does not load must not spoil the first.
        let older = ext::with_compiler(for_oldest, archs_of_current_compiler).unwrap_or_default();
        let oldest = archs.first().copied();
        archs.splice(..0, older.into_iter().filter(|&arch| Some(arch) < oldest));
    }
    Ok(archs)
}

fn archs_of_current_compiler() -> Result<Vec<Arch>> {
    let mut count = 0;
    // SAFETY: the pointer is valid for a write.
    unsafe { sys::nvrtcGetNumSupportedArchs(&mut count) }?;
    let mut numbers = vec![0; count as usize];
    // SAFETY: there is room for as many as NVRTC said.
    unsafe { sys::nvrtcGetSupportedArchs(numbers.as_mut_ptr()) }?;
    Ok(numbers.into_iter().map(|n| Arch::new((n / 10) as u8, (n % 10) as u8)).collect())
}

/// Runs `work`, which compiles or links for `arch`, as an [`Activity`] and with an NVRTC that knows
/// `arch`. If the caller has selected an NVRTC, that one is used.
pub(crate) fn with_compiler_for<R>(arch: Arch, work: impl Fn() -> Result<R>) -> Result<R> {
    let _activity = Activity::begin()?;
    if ext::selected_compiler().is_some() {
        return work();
    }
    let is_unsupported =
        |result: &Result<R>| result.as_ref().is_err_and(|e| e.kind() == ErrorKind::Unsupported);
    let nvrtc = ext::compiler_for(arch, Installation::get()?)?;
    let result = ext::with_compiler(nvrtc, &work);
    if !is_unsupported(&result) {
        return result;
    }
    // The default may be NVRTC 12 for the sake of the driver, and `arch` be for another machine.
    let second = ext::alternative_to(nvrtc)?.map(|other| ext::with_compiler(other, &work));
    second.filter(|second| !is_unsupported(second)).unwrap_or(result)
}

/// Fails unless the current NVRTC compiles for `arch`.
pub(crate) fn check_supported(arch: Arch) -> Result<()> {
    let mut known = archs_of_current_compiler()?;
    let specific = known.iter().filter(|arch| arch.major() >= 9).map(|arch| arch.specific());
    let family = known.iter().filter(|arch| arch.major() >= 10).map(|arch| arch.family());
    known.extend(Vec::from_iter(specific.chain(family)));
    if known.contains(&arch) {
        return Ok(());
    }
    known.sort();
    let nvrtc = Installation::get()?;
    let is_dropped = nvrtc.version()?.0 >= 13 && known.first().is_some_and(|&first| arch < first);
    let known = Vec::from_iter(known.iter().map(Arch::to_string)).join(", ");
    let mut message = format!("{nvrtc:?} cannot compile for {arch}, only for {known}");
    if is_dropped {
        message += ". Older devices need NVRTC 12: run `pip install nvidia-cuda-nvrtc-cu12`";
    }
    Err(Error::new(ErrorKind::Unsupported, message))
}
