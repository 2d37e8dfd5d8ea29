//! Compiling a program for one target, through the cache.

use std::env;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use cuda_sys::ext::{self, Located, Name};

use crate::cache::{Key, Made};
use crate::compilation::{Answer, Request};
use crate::flags::{self, Flags};
use crate::includes::{self, Found};
use crate::targets::check_supported;
use crate::{Arch, Cache, Format, Image, Installation, Program, Result, advice, foreign, types};

pub(crate) struct Job<'a> {
    program: &'a Program,
    format: Format,
    arch: Arch,
    compiler: &'static Located,
    /// The installation's include folders.
    installed: Vec<PathBuf>,
    /// The program's, the target's and the installation's.
    flags: Flags,
    /// Those, and the ones that NVRTC takes from the environment.
    all_flags: Flags,
}

impl<'a> Job<'a> {
    pub(crate) fn new(program: &'a Program, format: Format, arch: Arch) -> Result<Self> {
        program.flags.check(format)?;
        let mut flags = program.flags.clone();
        let target = if format == Format::Cubin { "sm_" } else { "compute_" };
        flags.add(format!("-arch={arch}").replace("sm_", target));
        if format == Format::LtoIr {
            flags.set("-dlto");
        }
        let installed = Installation::get()?.include_folders();
        installed.iter().for_each(|folder| flags.add_path("-I", folder));
        let mut all_flags = flags.clone();
        let appended = env::var_os("NVRTC_APPEND_FLAGS").unwrap_or_default();
        appended.to_string_lossy().split_whitespace().for_each(|flag| all_flags.add(flag));
        Ok(Self { program, format, arch, compiler: ext::compiler()?, installed, flags, all_flags })
    }

    pub(crate) fn run(&self, cache: &Cache) -> Result<Image> {
        let key = self.all_flags.can_be_cached().then(|| self.key()).flatten();
        cache.get(key, || {
            let found = includes::find(self.program, &self.all_flags, &self.installed);
            let image = self.compile(&found);
            let dependencies = found.dependencies.filter(|_| self.compiler.is_unchanged());
            Made { image, dependencies }
        })
    }

    fn key(&self) -> Option<Key> {
        let folder = self.all_flags.has(flags::DEBUG).then(env::current_dir).transpose().ok()?;
        let (program, mut key) = (self.program, Key::new("compile", self.compiler));
        key.list(self.all_flags.iter(), |key, flag| key.bytes(flag));
        key.path(&folder.unwrap_or_default());
        key.path(&program.file_name);
        key.bytes(&program.source);
        key.list(program.headers.iter(), |key, (name, text)| {
            key.bytes(name);
            key.bytes(text);
        });
        key.list(program.names.iter(), |key, (name, expression)| {
            key.bytes(name);
            key.bytes(expression);
        });
        Some(key)
    }

    fn compile(&self, found: &Found) -> Result<Image> {
        check_supported(self.arch)?;
        let (program, installation) = (self.program, Installation::get()?);
        let mut flags = self.flags.clone();
        if installation.version()? >= foreign::WITH_OWN_CACHE && !flags.has(flags::NO_CACHE) {
            flags.add("--no-cache");
        }
        if self.all_flags.has(flags::PCH) {
            flags.add(pch_guard(found));
        }
        let mut headers = found.stand_ins.clone();
        headers.extend(program.headers.clone());
        let request = Request {
            source: &program.source,
            file_name: &program.file_name,
            headers: &headers,
            expressions: &Vec::from_iter(program.names.values().cloned()),
            flags: &flags,
            format: self.format,
        };

        let (Answer { mut log, output }, types) = types::compile_and_recover(request);
        // Once one compilation has asked the optimiser for remarks, all in the process get them.
        if !self.all_flags.has(flags::REPORTS) {
            log = log.split_inclusive('\n').filter(|line| !line.starts_with("remark: ")).collect();
        }
        let doing = format!("compiling {}", program.file_name.display());
        let (image, symbols) = output.map_err(|error| {
            error.context_with_log(doing, &(log.clone() + &advice::for_log(&log, installation)))
        })?;
        foreign::check_options_were_taken(&log)?;
        let names = program.names.keys().zip(symbols).zip(types);
        let names = names.map(|((name, symbol), types)| Name { name: name.clone(), symbol, types });
        let names = Vec::from_iter(names);
        for unchecked in names.iter().filter(|name| name.types.is_none()) {
            log += &types::warning(&unchecked.name);
        }
        Ok(ext::annotated(image, names, log.trim().into()))
    }
}

/// NVRTC reuses a precompiled header however the headers in it have changed, but not if a macro on
/// the command line has.
fn pch_guard(found: &Found) -> String {
    static UNKNOWN: AtomicU64 = AtomicU64::new(0);
    match found.digest {
        Some(digest) => format!("-D__CUDA_CORE_HEADERS=x{digest:x}"),
        None => {
            let number = UNKNOWN.fetch_add(1, Ordering::Relaxed);
            format!("-D__CUDA_CORE_HEADERS=p{}_{number}", std::process::id())
        }
    }
}
