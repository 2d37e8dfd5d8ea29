//! Resolves a library's functions when they are first called. The generated bindings declare each
//! function through the macro `functions!`.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::error::{Error, ErrorKind, Result};

/// Describes how to look up the functions of one library.
pub(crate) struct Library {
    /// What error messages call the library.
    pub(crate) name: &'static str,
    /// Loads the library if necessary and returns a symbol's address, or null if it is missing.
    pub(crate) symbol: fn(&CStr) -> Result<*mut c_void>,
    /// Whether resolved addresses can be reused. They cannot for NVRTC and nvJitLink, of which a
    /// process can use two versions.
    pub(crate) caches_addresses: bool,
}

/// One function of a [`Library`].
pub(crate) struct Function {
    /// The function's symbol, followed by a NUL.
    symbol: &'static str,
    library: &'static Library,
    /// The first CUDA version that has the function, as `1000 * major + 10 * minor`.
    since: Option<u32>,
    /// The cached address, or null if there is none.
    address: AtomicPtr<c_void>,
}

impl Function {
    /// `since` has at most one element. It is a slice because that is easy for the macro to write.
    pub(crate) const fn new(
        symbol: &'static str,
        library: &'static Library,
        since: &[u32],
    ) -> Self {
        let since = since.first().copied();
        Self { symbol, library, since, address: AtomicPtr::new(ptr::null_mut()) }
    }

    /// Returns the function's address, which is never null.
    #[inline]
    pub(crate) fn address(&self) -> Result<*mut c_void> {
        let address = self.address.load(Ordering::Acquire);
        if address.is_null() { self.resolve() } else { Ok(address) }
    }

    #[cold]
    fn resolve(&self) -> Result<*mut c_void> {
        let symbol =
            CStr::from_bytes_with_nul(self.symbol.as_bytes()).expect("the macro adds a NUL");
        let address = (self.library.symbol)(symbol)?;
        if address.is_null() {
            let required = match self.since {
                Some(since) => format!("CUDA {}.{} or newer", since / 1000, since % 1000 / 10),
                None => "a newer release".into(),
            };
            let name = symbol.to_string_lossy();
            let message = format!("{} lacks {name}, which needs {required}", self.library.name);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if self.library.caches_addresses {
            self.address.store(address, Ordering::Release);
        }
        Ok(address)
    }
}

/// Defines a Rust wrapper for each C function, and a type alias of the same name for a pointer to
/// the C function.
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
        /// Any status other than success, as the matching [kind](crate::ErrorKind) of error.
        /// [`DriverNotFound`](crate::ErrorKind::DriverNotFound) or
        /// [`CompilerNotFound`](crate::ErrorKind::CompilerNotFound) if its library cannot be
        /// loaded, and [`Unsupported`](crate::ErrorKind::Unsupported) if the library is too old to
        /// have the function.
        ///
        /// # Safety
        ///
        /// The arguments must meet the C function's requirements.
        #[inline]
        pub unsafe fn $name($($parameter: $type),*) -> crate::error::Result<<$returns as crate::status::Returned>::Value> {
            static FUNCTION: crate::function::Function = crate::function::Function::new(
                concat!(stringify!($name), "\0"),
                &$library,
                &[$($since)?],
            );
            // SAFETY: the address is that of the exact versioned symbol, which has this signature.
            let function: $name = unsafe { ::core::mem::transmute(FUNCTION.address()?) };
            // SAFETY: the caller meets the function's requirements.
            crate::status::Returned::check(unsafe { function($($parameter),*) }, stringify!($name))
        }
    )*};
}
