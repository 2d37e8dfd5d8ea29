//! Looking kernels up makes no driver call that fails, since compute-sanitizer reports each one.

use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, Dynamic, Graph, Image, Module, Program};
use cuda_sim::{Machine, Sim};

use crate::fixture::*;

const SOURCE: &str = r#"
    extern "C" __global__ void none() {}
    template <class T> __global__ void three(T* p, char c, double d) { *p = c + d; }"#;

/// The driver fails this call for any index past the last parameter.
fn parameter_queries(sim: &Sim) -> usize {
    sim.take_calls().into_iter().filter(|&call| call == "cuFuncGetParamInfo").count()
}

#[test]
fn a_lookup_asks_only_for_the_parameters_that_exist() {
    Machine::new().run(|sim| {
        let compiled = Program::new(SOURCE).kernel("three<int>").to_ptx(device().arch()).unwrap();
        let saved = Image::from_ptx(compiled.as_ptx().unwrap()).unwrap();
        for (image, name) in [(compiled, "three<int>"), (saved, "_Z5threeIiEvPT_cd")] {
            let module = Module::load(&device(), &image).unwrap();
            module.kernel::<()>("none").unwrap();
            assert_eq!(parameter_queries(sim), 0);
            assert_eq!(module.kernel::<Dynamic>(name).unwrap().parameter_sizes(), [8, 1, 8]);
            assert_eq!(parameter_queries(sim), 3);
        }
    });
}

#[test]
fn reading_a_node_asks_only_for_the_parameters_that_exist() {
    Machine::new().run(|sim| {
        let [stream] = streams();
        let mut x = Buffer::zeros(&stream, 64).unwrap();
        // Only the graph keeps this module loaded.
        let add = module().kernel::<(*mut u32, u32, u32)>("add").unwrap();
        // SAFETY: the kernel touches one value.
        let launch = |stream: &_| unsafe { add.launch(stream, one_thread(), (&mut x, 1, 1)) };
        let (graph, ()) = Graph::capture(&stream, launch).unwrap();
        drop(add);
        sim.take_calls();
        graph.kind(graph.nodes().unwrap()[0]).unwrap();
        assert_eq!(parameter_queries(sim), 3);
    });
}

#[test]
fn a_module_with_no_image_is_probed_even_if_it_reuses_handles() {
    Machine::new().recycle_handles().run(|_| {
        let ptx = |parameters| {
            let source = format!(r#"extern "C" __global__ void k({parameters}) {{}}"#);
            Program::new(source).to_ptx(device().arch()).unwrap()
        };
        let first = Module::load(&device(), &ptx("")).unwrap().kernel::<()>("k").unwrap().as_raw();

        let (image, mut raw) = (ptx("int, short"), std::ptr::null_mut());
        device().make_current().unwrap();
        // SAFETY: the image ends in a NUL, and nothing else owns the new module.
        let module = unsafe {
            sys::cuModuleLoadData(&mut raw, image.as_bytes().as_ptr().cast()).unwrap();
            Module::from_raw(&device(), raw)
        };
        let second = module.kernel::<Dynamic>("k").unwrap();
        assert_eq!((second.as_raw(), second.parameter_sizes()), (first, &[4, 2][..]));
    });
}
