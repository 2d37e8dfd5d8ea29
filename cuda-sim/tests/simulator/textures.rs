//! Tests that fetches and accesses to surfaces are checked like any other use of memory.

use std::ptr::null_mut;

use cuda_sim::Machine;

use crate::images::*;
use crate::raw::*;
use crate::{assert_reports, on_each_schedule};

/// The kernels take a handle in place of their pointer.
const FETCH: &str = "if (tex1Dfetch<float>((cudaTextureObject_t)p, t) == 1) __trap();";
const STORE: &str = "surf1Dwrite(1.0f, (cudaSurfaceObject_t)p, 4 * t);";

/// Creates an array of four floats, and its surface.
fn surface() -> (CUarray, u64) {
    let array = output_of!(cuArray3DCreate_v2(&shape([4, 0, 0], CUDA_ARRAY3D_SURFACE_LDST)));
    (array, output_of!(cuSurfObjectCreate(&array_resource(array))))
}

#[test]
fn fetches_and_stores_race_with_other_streams() {
    on_each_schedule(|sim| {
        let [a, b] = streams();
        let x = allocate(16);
        Kernel::new(FETCH).launch(a, 4, texture(&linear_resource(x, 16)));
        fill(b, x, 0);
        assert_reports(sim, Race, &["the kernel `k`", "a fill"]);

        let (array, surface) = surface();
        Kernel::new(STORE).launch(a, 4, surface);
        ok!(cuMemcpyAtoD_v2(allocate(16), array, 0, 16));
        assert_reports(sim, Race, &["the kernel `k`", "a copy"]);
    });
}

#[test]
fn a_kernel_faults_on_a_bad_handle_or_outside_its_surface() {
    let destroyed_texture = || {
        let texture = texture(&linear_resource(allocate(16), 16));
        ok!(cuTexObjectDestroy(texture));
        texture
    };
    let surface_of_destroyed_array = || {
        let (array, surface) = surface();
        ok!(cuArrayDestroy(array));
        surface
    };
    let cases: [(_, fn() -> u64, _, _); 5] = [
        (FETCH, destroyed_texture, UseAfterFree, "a texture object"),
        (STORE, surface_of_destroyed_array, UseAfterFree, "cuArrayDestroy"),
        (FETCH, || 0, UndefinedInKernel, "not a texture's"),
        (FETCH, || surface().1, UndefinedInKernel, "not a texture's"),
        (STORE, || surface().1, OutOfBounds, "byte 16 of row 0"),
    ];
    for (body, handle, kind, words) in cases {
        Machine::new().run(|sim| {
            make_current(0);
            Kernel::new(body).launch(null_mut(), 5, handle());
            assert_reports(sim, kind, &[words]);
        });
    }
}

#[test]
fn a_texture_must_outlive_the_kernels_that_use_it() {
    on_each_schedule(|sim| {
        let [a] = streams();
        let texture = texture(&linear_resource(allocate(16), 16));
        Kernel::new(FETCH).launch(a, 4, texture);
        ok!(cuTexObjectDestroy(texture));
        assert_reports(sim, UnmapUnderPendingWork, &["cuTexObjectDestroy"]);
    });
}

#[test]
fn live_arrays_and_surfaces_are_leaks() {
    Machine::new().run(|sim| {
        make_current(0);
        let (array, surface) = surface();
        let leaks = format!("{:?}", sim.leaks());
        assert!(leaks.contains("an array") && leaks.contains("a surface object"), "{leaks}");
        ok!(cuSurfObjectDestroy(surface), cuArrayDestroy(array));
        assert_eq!(sim.leaks(), []);
    });
}
