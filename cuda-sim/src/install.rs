//! Makes the simulator the driver that the bindings call.

use std::env;
use std::sync::Once;

use crate::config::Config;
use crate::{calls, process};

/// Makes the simulator this process's driver. Call it before any use of CUDA. Later calls do
/// nothing.
///
/// If the environment variable `CUDA_CORE_DRIVER` names a driver, that driver is used instead. So
/// the same tests run on a GPU with `CUDA_CORE_DRIVER=libcuda.so.1`.
///
/// Reports go to standard error, and make the process exit with status 66 when it ends. A report of
/// the kind `NotModelled` changes the status only if it is about a kernel. The `CUDA_SIM_*`
/// variables describe the machine.
///
/// # Panics
///
/// If the process has loaded another driver already.
pub fn init() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let names_driver = env::var_os("CUDA_CORE_DRIVER").is_some_and(|file| !file.is_empty());
        if !names_driver && !process::is_started() {
            install(None);
        }
    });
}

/// Points the bindings at the simulator's functions, and starts the machine. With no `config`, the
/// environment variables describe the machine.
pub(crate) fn install(config: Option<Config>) {
    // SAFETY: each modelled function is checked at compile time against the bindings' type for it.
    // The other functions ignore their arguments.
    let installed = unsafe { cuda_sys::driver::install(calls::look_up) };
    assert!(installed.is_ok(), "CUDA was used before the simulator was set up");
    process::start(config);
}
