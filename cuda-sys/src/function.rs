//! Functions that are resolved when first called.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::{Error, ErrorKind, Result};

/// Where a library's functions come from.
pub(crate) struct Library {
    pub(crate) name: &'static str,
    /// Loads the library if need be. Null means that it lacks the symbol.
    pub(crate) symbol: fn(&CStr) -> Result<*mut c_void>,
    /// Whether a process has only one such library, so that an address can be kept.
    pub(crate) is_unique: bool,
}

/// Public only because `Returned` names it.
pub struct Function {
    /// Ends in a NUL.
    symbol: &'static str,
    library: &'static Library,
    /// The first CUDA version that has it, as `1000 * major + 10 * minor`.
    since: Option<u32>,
    /// Null until resolved.
    address: AtomicPtr<c_void>,
}

impl Function {
    pub(crate) const fn new(
        symbol: &'static str,
        library: &'static Library,
        since: &[u32],
    ) -> Self {
        let since = since.first().copied();
        Self { symbol, library, since, address: AtomicPtr::new(ptr::null_mut()) }
    }

    pub(crate) fn name(&self) -> &'static str {
        self.symbol.trim_end_matches('\0')
    }

    #[inline]
    pub(crate) fn address(&self) -> Result<*mut c_void> {
        let address = self.address.load(Ordering::Acquire);
        if address.is_null() { self.resolve() } else { Ok(address) }
    }

    #[cold]
    fn resolve(&self) -> Result<*mut c_void> {
        let symbol = CStr::from_bytes_with_nul(self.symbol.as_bytes()).expect("ends in a NUL");
        let address = (self.library.symbol)(symbol)?;
        if address.is_null() {
            let needs = match self.since {
                Some(since) => format!("CUDA {}.{} or newer", since / 1000, since % 1000 / 10),
                None => "a newer release".into(),
            };
            let message =
                format!("{} lacks {}, which needs {needs}", self.library.name, self.name());
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if self.library.is_unique {
            self.address.store(address, Ordering::Release);
        }
        Ok(address)
    }
}

/// Defines each function, and under the same name the type of a pointer to the C function.
macro_rules! functions {
    (in $library:path; $(
        fn $name:ident($($parameter:ident: $type:ty),* $(,)?) -> $returns:ty $(, since $since:literal)?;
    )*) => {$(
        #[doc(hidden)]
        pub type $name = unsafe extern "C" fn($($type),*) -> $returns;

        #[doc = concat!("Calls `", stringify!($name), "`.")]
        $(#[doc = concat!("Needs driver version ", $since, ".")])?
        ///
        /// # Errors
        ///
        /// Any status but success, as the [kind](crate::ErrorKind) that it means.
        /// [`DriverNotFound`](crate::ErrorKind::DriverNotFound) or
        /// [`CompilerNotFound`](crate::ErrorKind::CompilerNotFound) if its library cannot be
        /// loaded, and [`Unsupported`](crate::ErrorKind::Unsupported) if that lacks the function.
        ///
        /// # Safety
        ///
        /// The arguments must meet the C function's requirements.
        #[inline]
        pub unsafe fn $name($($parameter: $type),*) -> crate::Result<<$returns as crate::status::Returned>::Value> {
            static FUNCTION: crate::function::Function = crate::function::Function::new(
                concat!(stringify!($name), "\0"),
                &$library,
                &[$($since)?],
            );
            // SAFETY: the symbol is exact, so this is its signature.
            let function: $name = unsafe { ::core::mem::transmute(FUNCTION.address()?) };
            // SAFETY: the caller meets the function's requirements.
            crate::status::Returned::check(unsafe { function($($parameter),*) }, &FUNCTION)
        }
    )*};
}
