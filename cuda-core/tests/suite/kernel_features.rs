//! Synchronisation between threads, asynchronous copies, clusters and other features of PTX, which
//! must give the same results on the simulator as on a GPU.

use std::ptr;
use std::sync::LazyLock;

use cuda_core::sys::driver::{self as sys, CUresult};
use cuda_core::{Buffer, Grid, Image, Kernel, Launch, Module, Program};

use crate::fixture::*;
use crate::hazards::cases;

static MODULE: LazyLock<Module> = LazyLock::new(|| {
    let image = Program::new(include_str!("kernel_features.cu")).to_ptx(device().arch()).unwrap();
    Module::load(&device(), &image).unwrap()
});

/// Runs a kernel of `kernel_features.cu`, and returns its `len` results.
fn results<'a>(name: &str, launch: impl Into<Launch<'a>>, len: usize) -> Vec<u32> {
    let [a] = streams();
    let kernel = MODULE.kernel::<(*mut u32, *const u32)>(name).unwrap();
    let mut x = Buffer::zeros(&a, len).unwrap();
    let input = Buffer::from_slice(&a, &counting(1024)).unwrap();
    // SAFETY: each test gives the number of results that its kernel writes.
    unsafe { kernel.launch(&a, launch.into(), (&mut x, &input)) }.unwrap();
    x.to_vec(&a).unwrap()
}

fn one_block(threads: u32) -> Grid {
    Grid::new([1], [threads])
}

#[test]
fn correctly_synchronised_kernels_give_their_results() {
    for case in cases() {
        let expected = Vec::from_iter((0..case.len).map(case.result));
        assert_eq!(case.run(true).unwrap(), expected, "{}", case.kernel);
    }
}

#[test]
fn an_asynchronous_copy_fills_what_it_does_not_read_with_zeros() {
    let expected = (0..17).flat_map(|thread: u32| {
        let kept = |word: u32| !u32::MAX.unbounded_shl(8 * thread.saturating_sub(4 * word));
        let first = [0, 1, 2, 3].map(|word| (0x304 + word) & kept(word));
        [first, if thread < 8 { [0, 0, 0x305, !0] } else { [0x304, 0x305, 0, !0] }].concat()
    });
    assert_eq!(results("partial_copies", one_block(17), 17 * 8), Vec::from_iter(expected));
}

#[test]
fn a_barrier_object_waits_for_arrivals_and_for_bytes() {
    assert_eq!(results("barrier_phases", one_thread(), 6), [1, 3, 0, 1, 0, 1]);
}

#[test]
fn a_block_knows_its_place_in_its_cluster() {
    for cluster in [None, Some([1, 1]), Some([2, 3])] {
        let [width, height] = cluster.unwrap_or([1, 1]);
        let last = width * height - 1;
        let expected = (0..24).flat_map(|block| {
            let [x, y] = [block % 4, block / 4];
            let rank = x % width + y % height * width;
            let is_last = u32::from(rank == last);
            let in_grid = [x / width, y / height, 4 / width, 6 / height];
            let in_cluster = [x % width, y % height, height, rank, last + 1];
            [&in_grid[..], &in_cluster, &[cluster.is_some().into(), last, is_last, 1, is_last]]
                .concat()
        });
        let mut launch = Launch::new(Grid::new([4, 6], [1, 1]));
        if let Some(cluster) = cluster {
            launch = launch.blocks_per_cluster(cluster);
        }
        assert_eq!(results("cluster_registers", launch, 24 * 14), Vec::from_iter(expected));
    }
}

#[test]
fn accesses_take_128_bits_and_cache_policies() {
    assert_eq!(
        results("wide_accesses", one_thread(), 13),
        [4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 4, 5, 11]
    );
}

#[test]
fn atomics_update_each_element_of_a_vector() {
    let floats = [32.0, 64.0, 496.0, -32.0].map(f32::to_bits);
    let halves = [0x5000_5000, 0x5400_5400, 0x3C00_3C00, 0x4000_4000];
    assert_eq!(results("vector_atomics", one_block(32), 8), [floats, halves].concat());
}

#[test]
fn the_first_member_is_elected() {
    assert_eq!(results("elect", one_block(32), 32), [&[198; 4][..], &[9], &[8; 27]].concat());
}

#[test]
fn special_registers_give_the_sizes_of_shared_memory_and_of_an_sm() {
    assert_eq!(results("sizes", Launch::new(one_thread()).shared_bytes(100), 2), [384, 64]);
}

#[test]
fn functions_take_parameters_in_registers() {
    let ptx = ".version 8.0\n.target sm_75\n.address_size 64
        .func (.reg .b32 difference) subtract(.reg .b32 a, .reg .b32 b) {
            sub.u32 difference, a, b;
            ret;
        }
        .entry k(.param .u64 x) {
            .reg .b32 value;
            .reg .b64 address;
            ld.param.u64 address, [x];
            ld.global.u32 value, [address];
            call (value), subtract, (value, 8);
            st.global.u32 [address], value;
        }";
    let [a] = streams();
    let module = Module::load(&device(), &Image::from_ptx(ptx).unwrap()).unwrap();
    let mut x = Buffer::from_slice(&a, &[50]).unwrap();
    // SAFETY: the kernel touches one element.
    unsafe { module.kernel::<(*mut u32,)>("k").unwrap().launch(&a, one_thread(), (&mut x,)) }
        .unwrap();
    assert_eq!(x.to_vec(&a).unwrap(), [42]);
}

/// Launches `kernel` through the driver, with one attribute.
fn launch_with(kernel: &Kernel<()>, blocks: u32, attribute: sys::CUlaunchAttribute) -> CUresult {
    let mut attributes = [attribute];
    let mut config = sys::CUlaunchConfig::default();
    [config.gridDimX, config.gridDimY, config.gridDimZ] = [blocks, 1, 1];
    [config.blockDimX, config.blockDimY, config.blockDimZ] = [1024, 1, 1];
    (config.attrs, config.numAttrs) = (attributes.as_mut_ptr(), 1);
    device().make_current().unwrap();
    // SAFETY: the kernel takes no parameters and touches no memory.
    let launched = unsafe {
        sys::cuLaunchKernelEx(&config, kernel.as_raw(), ptr::null_mut(), ptr::null_mut())
    };
    device().synchronize().unwrap();
    launched.map_or_else(|error| CUresult(error.code().unwrap()), |()| CUresult::CUDA_SUCCESS)
}

#[test]
fn the_driver_refuses_invalid_clusters_and_cooperative_grids_that_are_too_large() {
    let source = "__global__ void plain() {}\n__global__ void __cluster_dims__(2, 1, 1) pairs() {}";
    let [plain, pairs] = ["plain", "pairs"].map(|name| compiled::<()>(source, name));
    let attribute = |id| sys::CUlaunchAttribute { id, ..Default::default() };
    let in_clusters = |kernel, blocks, size| {
        let mut cluster =
            attribute(sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
        (cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z) =
            (size, 1, 1);
        launch_with(kernel, blocks, cluster)
    };
    let mut cooperative = attribute(sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
    cooperative.value.cooperative = 1;
    let most = 2 * device().properties().sm_count;
    let invalid = CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE;
    let (found, expected): (Vec<_>, Vec<_>) = [
        (in_clusters(&plain, 16, 8), CUresult::CUDA_SUCCESS),
        (in_clusters(&plain, 16, 16), invalid),
        (in_clusters(&plain, 16, 3), invalid),
        (in_clusters(&pairs, 16, 2), CUresult::CUDA_SUCCESS),
        (in_clusters(&pairs, 16, 4), invalid),
        (launch_with(&plain, most, cooperative), CUresult::CUDA_SUCCESS),
        (
            launch_with(&plain, most + 1, cooperative),
            CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
        ),
    ]
    .into_iter()
    .unzip();
    assert_eq!(found, expected);
}
