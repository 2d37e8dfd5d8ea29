//! Compiles one program for one target, through the cache.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, process};

use cuda_sys::ext::{self, LibraryFile, Name};
use cuda_sys::nvrtc::Installation;
use cuda_sys::{Arch, Error, ErrorKind, Format, Image, Result};

use crate::adaptations::Adaptations;
use crate::cache::{Built, Cache, Key, start_key};
use crate::compilation::{Output, Request, Response};
use crate::flags::{self, Flags};
use crate::host_calls::Call;
use crate::includes::{self, ScanResult};
use crate::source::Source;
use crate::targets::check_supported;
use crate::{advice, discovery, foreign, messages, types};

/// A compilation with the current NVRTC, whose flags are complete.
pub(crate) struct Job<'a> {
    source: &'a Source,
    format: Format,
    arch: Arch,
    compiler: &'static LibraryFile,
    /// The include folders of NVRTC's installation.
    installed_folders: Vec<PathBuf>,
    /// The flags to pass to NVRTC: the program's, the target's and the installed folders.
    flags: Flags,
    /// The flags that take effect: `flags`, and those that NVRTC reads from `NVRTC_APPEND_FLAGS`.
    effective_flags: Flags,
}

/// The last attempt at a compilation, with the scan that came before it.
struct Attempt {
    image: Result<Image>,
    scan: ScanResult,
}

impl<'a> Job<'a> {
    pub(crate) fn new(
        source: &'a Source,
        program_flags: &Flags,
        format: Format,
        arch: Arch,
    ) -> Result<Self> {
        program_flags.check(format)?;
        let mut flags = program_flags.clone();
        let prefix = if format == Format::Cubin { "sm_" } else { "compute_" };
        flags.add(format!("-arch={arch}").replace("sm_", prefix));
        if format == Format::LtoIr {
            flags.set("-dlto");
        }
        let installed_folders = Installation::get()?.include_folders();
        for folder in &installed_folders {
            flags.add_path("-I", folder);
        }

        let mut effective_flags = flags.clone();
        let appended = env::var_os("NVRTC_APPEND_FLAGS").unwrap_or_default();
        for flag in appended.to_string_lossy().split_whitespace() {
            effective_flags.add(flag);
        }
        let compiler = ext::compiler_file()?;
        Ok(Self { source, format, arch, compiler, installed_folders, flags, effective_flags })
    }

    pub(crate) fn run(&self, cache: &Cache) -> Result<Image> {
        cache.get_or_build(self.key(), || {
            let Attempt { image, scan } = self.compile();
            // If NVRTC's file has been replaced, the key may describe the wrong compiler.
            let dependencies = scan.dependencies.filter(|_| self.compiler.is_unchanged());
            Built { image, dependencies }
        })
    }

    /// Returns the cache key, or `None` if this compilation cannot be cached. The key's contents
    /// are part of the cache's format.
    fn key(&self) -> Option<Key> {
        if !self.effective_flags.can_be_cached() {
            return None;
        }
        let has_debug_info = self.effective_flags.has(flags::DEBUG);
        let working_folder = if has_debug_info { env::current_dir().ok()? } else { PathBuf::new() };
        let mut key = start_key("compile", self.compiler);
        key.list(self.effective_flags.iter(), |key, flag| key.bytes(flag));
        key.path(&working_folder);
        key.path(&self.source.file_name);
        key.bytes(&self.source.text);
        key.list(self.source.headers.iter(), |key, (name, text)| {
            key.bytes(name);
            key.bytes(text);
        });
        key.list(self.source.names.iter(), |key, (name, expression)| {
            key.bytes(name);
            key.bytes(expression);
        });
        if !self.source.structs.is_empty() {
            key.bytes("fields");
            key.list(self.source.structs.iter(), |key, (name, fields)| {
                key.bytes(name);
                key.list(fields.iter(), |key, field| key.bytes(field));
            });
        }
        Some(key)
    }

    /// Compiles the program as it is, and then again for as long as the errors suggest more
    /// adaptations.
    fn compile(&self) -> Attempt {
        let mut adaptations = Adaptations::default();
        loop {
            let added = adaptations.flags(&self.effective_flags, self.format);
            let scan = includes::scan_with(
                self.source,
                &added.followed_by(&self.effective_flags),
                &self.installed_folders,
                adaptations.stand_ins,
            );
            let mut log = String::new();
            let image = self.attempt(adaptations, added.followed_by(&self.flags), &scan, &mut log);
            let next = match &image {
                Err(error) if error.kind() == ErrorKind::Compile => {
                    adaptations.after_failure(&log, scan.names_stand_in, &self.effective_flags)
                }
                _ => adaptations,
            };
            if next == adaptations {
                return Attempt { image, scan };
            }
            adaptations = next;
        }
    }

    /// Compiles with one set of adaptations, whose flags are part of `flags`. If the compiler
    /// fails, this also leaves its output in `error_log`.
    fn attempt(
        &self,
        adaptations: Adaptations,
        mut flags: Flags,
        scan: &ScanResult,
        error_log: &mut String,
    ) -> Result<Image> {
        check_supported(self.arch)?;
        if let Some(file) = scan.substitutes.unreachable.first() {
            return Err(self.failure(&advice::for_unreachable_header(file)));
        }
        let installation = Installation::get()?;
        if installation.version()? >= foreign::MIN_VERSION_WITH_NO_CACHE
            && !flags.has(flags::NO_CACHE)
        {
            flags.add("--no-cache");
        }
        if self.effective_flags.has(flags::AUTOMATIC_PCH) {
            flags.add(pch_version_flag(scan));
        }
        let mut headers = self.source.headers.clone();
        headers.extend(scan.substitutes.headers.clone());
        let expressions: Vec<_> = self.source.names.values().cloned().collect();
        let request = Request {
            source: scan.substitutes.source.as_ref().unwrap_or(&self.source.text),
            file_name: &self.source.file_name,
            headers: &headers,
            expressions: &expressions,
            flags: &flags,
            format: self.format,
        };

        let (Response { mut log, output }, recovered) =
            types::compile_and_recover(request, &self.source.structs);
        // After one compilation has asked for the optimiser's remarks, NVRTC prints them for every
        // later compilation in the process.
        if !self.effective_flags.has(flags::OPTIMISATION_REPORTS) {
            log = log.split_inclusive('\n').filter(|line| !line.starts_with("remark: ")).collect();
        }
        if adaptations.stand_ins {
            log = messages::without_redefinitions_of_stand_ins(&log);
        }
        let Output { image, symbols } = output.map_err(|error| {
            if let Some(message) = advice::for_unreadable_header(&log) {
                return self.failure(&message);
            }
            let note = advice::for_log(&log, installation, &self.effective_flags);
            error_log.clone_from(&log);
            error.context_with_log(self.doing(), &format!("{log}{note}"))
        })?;
        foreign::check_no_option_was_ignored(&log)?;
        let is_whole_program = self.effective_flags.is_whole_program(self.format);
        if adaptations.stand_ins && is_whole_program {
            self.check_no_host_call(&image)?;
        }

        let mut names = Vec::new();
        for ((name, symbol), types) in self.source.names.keys().zip(symbols).zip(recovered.types) {
            if types.is_none() {
                log += &types::not_recovered_warning(name);
            }
            names.push(Name { name: name.clone(), symbol, types });
        }
        if adaptations.host_code && self.format != Format::LtoIr {
            names.extend(discovery::other_kernels(request, &image, &names));
        }
        let image = ext::with_layouts(image, recovered.layouts);
        Ok(ext::with_names_and_log(image, names, log.trim().into()))
    }

    fn check_no_host_call(&self, image: &Image) -> Result<()> {
        let may_use_device_runtime = self.effective_flags.has(flags::EXTENSIBLE);
        let mut calls = Call::all_in(image);
        calls.retain(|call| !(may_use_device_runtime && matches!(call, Call::DeviceRuntime)));
        match calls.first() {
            Some(call) => Err(self.failure(&advice::for_call(call))),
            None => Ok(()),
        }
    }

    /// Returns a compile error that this crate found, rather than NVRTC.
    fn failure(&self, message: &str) -> Error {
        Error::new(ErrorKind::Compile, "a check of the source failed:")
            .context_with_log(self.doing(), &format!("error: {message}"))
    }

    fn doing(&self) -> String {
        format!("compiling {}", self.source.file_name.display())
    }
}

/// Returns a flag that defines a macro whose value changes whenever a header does.
///
/// NVRTC reuses a precompiled header even if the headers in it have changed. It does not reuse one
/// if a macro on the command line has changed.
fn pch_version_flag(scan: &ScanResult) -> String {
    static NEXT_UNIQUE: AtomicU64 = AtomicU64::new(0);
    match scan.headers_digest {
        Some(digest) => format!("-D__CUDA_CORE_HEADERS=x{digest:x}"),
        // The headers are unknown, so use a value that matches no earlier compilation.
        None => {
            let number = NEXT_UNIQUE.fetch_add(1, Ordering::Relaxed);
            format!("-D__CUDA_CORE_HEADERS=p{}_{number}", process::id())
        }
    }
}
