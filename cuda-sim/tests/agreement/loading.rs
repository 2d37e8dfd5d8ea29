//! Tests of modules in files and in fatbins, of libraries, and of looking up the driver's
//! functions.

use std::ffi::{CStr, CString, c_void};
use std::mem::transmute;
use std::ptr::null_mut;

use cuda_sim::ReportKind;

use crate::on_either_driver;
use crate::raw::*;

const MAX_SHARED: CUfunction_attribute =
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;

/// Returns PTX whose kernel `k` adds 1 to the variable `g`, and stores that. `g` starts as `start`.
fn ptx(architecture: u32, start: u32) -> CString {
    CString::new(format!(
        ".version 8.0\n.target sm_{architecture}\n.address_size 64
        .visible .global .u32 g = {start};
        .visible .global .attribute(.managed) .u32 m = 6;
        .visible .entry k(.param .u64 p) {{
            .reg .u64 a; .reg .u32 v;
            ld.param.u64 a, [p]; atom.global.add.u32 v, [g], 1; add.u32 v, v, 1; st.u32 [a], v; ret;
        }}
        .visible .entry other() {{ ret; }}"
    ))
    .unwrap()
}

/// Launches the kernel `k` in the current context, and returns what it stores.
fn result_of(function: CUfunction) -> u32 {
    let [a] = streams();
    let x = allocate(16);
    Kernel { module: null_mut(), function }.launch(a, 1, x);
    read(a, x)[0]
}

fn result_of_module(module: CUmodule) -> u32 {
    result_of(output_of!(cuModuleGetFunction(module, c"k".as_ptr())))
}

fn load_library(ptx: &CStr) -> CUlibrary {
    let image = ptx.as_ptr().cast();
    output_of!(cuLibraryLoadData(image, null_mut(), null_mut(), 0, null_mut(), null_mut(), 0))
}

#[derive(Clone, Copy)]
enum Compression {
    None = 0,
    Lz4 = 0x2000,
    Zstandard = 0x8000,
}

/// Makes a fatbin with PTX for each of `architectures`, in which `g` starts as that number.
fn fatbin(architectures: &[u32], compression: Compression) -> Vec<u32> {
    let mut words = vec![0xBA55_ED50, 0x10_0001, 0, 0];
    for &architecture in architectures {
        let text = ptx(architecture, architecture).into_bytes_with_nul();
        let mut code = match compression {
            Compression::None => text.clone(),
            Compression::Lz4 => lz4_flex::block::compress(&text),
            Compression::Zstandard => ruzstd::encoding::compress_to_vec(
                &text[..],
                ruzstd::encoding::CompressionLevel::Fastest,
            ),
        };
        let [compressed, uncompressed] = match compression {
            Compression::None => [0, 0],
            _ => [code.len() as u32, text.len() as u32],
        };
        code.resize(code.len().next_multiple_of(8), 0);
        words.extend([0x101_0001, 80, code.len() as u32, 0, compressed, 64, 0x8_0000]);
        words.extend([architecture, 0, 0, 0x11 | compression as u32, 0, 0, 0, uncompressed, 0]);
        words.extend([72, 0, 0, 0]);
        words.extend(bytemuck::pod_collect_to_vec::<u8, u32>(&code));
    }
    words[2] = 4 * (words.len() as u32 - 4);
    words
}

#[test]
fn modules_and_libraries_load_from_files() {
    on_either_driver(&[], || {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = CString::new(file.path().to_str().unwrap()).unwrap();
        let path = path.as_ptr();
        let fatbin = fatbin(&[75], Compression::None);
        for image in [ptx(75, 75).as_bytes(), bytemuck::cast_slice(&fatbin)] {
            std::fs::write(&file, image).unwrap();
            assert_eq!(result_of_module(output_of!(cuModuleLoad(path))), 76);
            let (keys, values) = (null_mut(), null_mut());
            let library =
                output_of!(cuLibraryLoadFromFile(path, keys, values, 0, null_mut(), values, 0));
            assert_eq!(result_of_module(output_of!(cuLibraryGetModule(library))), 76);
        }
        std::fs::write(&file, "hello").unwrap();
        assert_codes!(cuModuleLoad(&mut null_mut(), path) => INVALID_IMAGE);
        drop(file);
        assert_codes!(cuModuleLoad(&mut null_mut(), path) => FILE_NOT_FOUND);
    });
}

#[test]
fn a_fatbin_gives_its_newest_ptx_that_the_device_can_run() {
    on_either_driver(&[], || {
        for compression in [Compression::None, Compression::Lz4, Compression::Zstandard] {
            let image = fatbin(&[70, 75, 900, 72], compression);
            assert_eq!(result_of_module(output_of!(cuModuleLoadData(image.as_ptr().cast()))), 76);
        }
        let too_new = fatbin(&[900], Compression::None);
        assert_codes!(
            cuModuleLoadFatBinary(&mut null_mut(), too_new.as_ptr().cast()) => NO_BINARY_FOR_GPU,
        );
    });
}

#[test]
fn a_damaged_fatbin_is_an_error_on_the_simulator() {
    cuda_sim::Machine::new().run(|_| {
        make_current(0);
        for compression in [Compression::Lz4, Compression::Zstandard] {
            // These words hold the entry's three lengths, and the start of its code.
            for (word, value) in [5, 6, 8, 24].into_iter().flat_map(|word| [(word, 0), (word, !0)])
            {
                let mut image = fatbin(&[75], compression);
                image[word] = value;
                assert_codes!(
                    cuModuleLoadData(&mut null_mut(), image.as_ptr().cast()) => INVALID_IMAGE,
                );
            }
        }
    });
}

#[test]
fn a_library_has_variables_in_each_context_and_shares_the_managed_ones() {
    on_either_driver(&[], || {
        let library = load_library(&ptx(75, 10));
        let kernel = output_of!(cuLibraryGetKernel(library, c"k".as_ptr()));
        let managed = || output_of!(cuLibraryGetManaged(null_mut(), library, c"m".as_ptr()));
        let function = output_of!(cuKernelGetFunction(kernel));
        assert_eq!([result_of(function), result_of(kernel.cast())], [11, 12]);
        let address = managed();

        let context = output_of!(cuCtxCreate_v4(null_mut(), 0, 0));
        assert_ne!(output_of!(cuKernelGetFunction(kernel)), function);
        assert_eq!((result_of(kernel.cast()), managed()), (11, address));
        ok!(cuCtxDestroy_v2(context));

        let mut values = [0u32; 2];
        let global = output_of!(cuLibraryGetGlobal(null_mut(), library, c"g".as_ptr()));
        for (value, address) in values.iter_mut().zip([global, address]) {
            ok!(cuMemcpyDtoH_v2((&raw mut *value).cast(), address, 4));
        }
        assert_eq!(values, [12, 6]);
        assert_codes!(
            cuLibraryGetKernel(&mut null_mut(), library, c"g".as_ptr()) => NOT_FOUND,
            cuLibraryGetManaged(&mut 0, &mut 0, library, c"g".as_ptr()) => NOT_FOUND,
            cuModuleUnload(output_of!(cuFuncGetModule(function))) => NOT_PERMITTED,
            cuLibraryUnload(library) => SUCCESS,
        );
    });
}

#[test]
fn a_kernel_is_described_with_no_context() {
    on_either_driver(&[ReportKind::WrongContext], || {
        ok!(cuCtxSetCurrent(null_mut()));
        let library = load_library(&ptx(75, 0));
        let kernel = output_of!(cuLibraryGetKernel(library, c"k".as_ptr()));
        let mut all = [null_mut(); 2];
        ok!(cuLibraryEnumerateKernels(all.as_mut_ptr(), 2, library));
        assert!(all.contains(&kernel) && all[0] != all[1]);
        assert_eq!(output_of!(cuLibraryGetKernelCount(library)), 2);
        assert_eq!(output_of!(cuKernelGetLibrary(kernel)), library);
        // SAFETY: the name is a C string that lives as long as the library.
        assert_eq!(unsafe { CStr::from_ptr(output_of!(cuKernelGetName(kernel))) }, c"k");
        let [mut offset, mut size] = [9; 2];
        assert_codes!(
            cuLibraryGetManaged(&mut 0, &mut 0, library, c"m".as_ptr()) => SUCCESS,
            cuKernelGetFunction(&mut null_mut(), kernel) => INVALID_CONTEXT,
            cuKernelGetParamInfo(kernel, 0, &mut offset, &mut size) => INVALID_CONTEXT,
        );
        make_current(0);
        ok!(cuKernelGetParamInfo(kernel, 0, &mut offset, &mut size));
        assert_eq!((offset, size), (0, 8));
    });
}

#[test]
fn a_function_has_its_kernels_attributes_until_it_gets_its_own() {
    on_either_driver(&[], || {
        let kernel = output_of!(cuLibraryGetKernel(load_library(&ptx(75, 0)), c"k".as_ptr()));
        ok!(cuKernelSetAttribute(MAX_SHARED, 60_000, kernel, 0));
        let function = output_of!(cuKernelGetFunction(kernel));
        let values = || {
            let of_kernel = output_of!(cuKernelGetAttribute(MAX_SHARED, kernel, 0));
            [of_kernel, output_of!(cuFuncGetAttribute(MAX_SHARED, function))]
        };
        assert_eq!(values(), [60_000, 60_000]);
        ok!(cuKernelSetAttribute(MAX_SHARED, 61_000, kernel, 0));
        assert_eq!(values(), [61_000, 61_000]);
        assert_codes!(
            cuFuncSetAttribute(function, MAX_SHARED, 62_000) => SUCCESS,
            cuKernelSetAttribute(MAX_SHARED, 63_000, kernel, 0) => SUCCESS,
            cuKernelSetAttribute(MAX_SHARED, 1 << 20, kernel, 0) => INVALID_VALUE,
        );
        assert_eq!(values(), [63_000, 62_000]);
        let blocks = output_of!(cuOccupancyMaxActiveBlocksPerMultiprocessor(kernel.cast(), 128, 0));
        assert_eq!(blocks, 16);
    });
}

fn look_up(name: &CStr, version: i32, flags: u64) -> (*mut c_void, u32) {
    let mut function = null_mut();
    let mut outcome = CUdriverProcAddressQueryResult(9);
    ok!(cuGetProcAddress_v2(name.as_ptr(), &mut function, version, flags, &mut outcome));
    (function, outcome.0)
}

#[test]
fn a_look_up_finds_the_version_that_the_program_asks_for() {
    type GetProcAddress = unsafe extern "C" fn(*const i8, *mut *mut c_void, i32, u64) -> CUresult;
    on_either_driver(&[], || {
        let [first, second, third] =
            [12_000, 12_040, 12_050].map(|version| look_up(c"cuStreamGetCtx", version, 0).0);
        assert!(first == second && second != third && !first.is_null() && !third.is_null());
        assert_eq!(look_up(c"cuNothing", 12_000, 0), (null_mut(), 1));
        assert_eq!(look_up(c"cuMemAlloc_v2", 12_000, 0), (null_mut(), 1));
        assert_eq!(look_up(c"cuLibraryUnload", 11_000, 0), (null_mut(), 2));
        assert_codes!(
            cuGetProcAddress_v2(c"cuInit".as_ptr(), &mut null_mut(), 99_000, 0, null_mut())
                => INVALID_VALUE,
        );

        let mut function = null_mut();
        let mut address = 0;
        // SAFETY: each function has this type in the version that was asked for.
        unsafe {
            let older: GetProcAddress = transmute(look_up(c"cuGetProcAddress", 11_030, 0).0);
            assert_eq!(older(c"cuMemAlloc".as_ptr().cast(), &mut function, 11_030, 0).0, 0);
            assert_eq!(transmute::<*mut c_void, cuMemAlloc_v2>(function)(&mut address, 16).0, 0);
        }
        ok!(cuMemFree_v2(address));
        assert_ne!(address, 0);
    });
}

#[test]
fn a_per_thread_function_takes_a_null_stream_for_the_threads_own() {
    on_either_driver(&[], || {
        let id_of_null = |flags| {
            let mut id = 0;
            // SAFETY: the function has this type, and the pointer is valid.
            unsafe {
                let get: cuStreamGetId = transmute(look_up(c"cuStreamGetId", 12_000, flags).0);
                assert_eq!(get(null_mut(), &mut id).0, 0);
            }
            id
        };
        let [mut legacy, mut own] = [0; 2];
        ok!(
            cuStreamGetId(CU_STREAM_LEGACY, &mut legacy),
            cuStreamGetId(CU_STREAM_PER_THREAD, &mut own)
        );
        assert_ne!(legacy, own);
        assert_eq!([2, 1, 0].map(id_of_null), [own, legacy, legacy]);
    });
}
