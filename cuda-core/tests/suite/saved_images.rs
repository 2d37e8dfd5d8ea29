//! Tests saving images, and loading the best of a set.

use cuda_core::{Arch, Buffer, ErrorKind, Image, ImageSet, Module, Program, Result, f16};

use crate::errors::assert_fails;
use crate::fixture::*;

#[test]
fn a_saved_image_keeps_its_names_and_checked_types() {
    let source =
        "#include <cuda_fp16.h>\ntemplate <class T> __global__ void add(T* x) { *x += *x; }";
    let image = Program::new(source).kernel("add<__half>").to_ptx(device().arch()).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    image.save(&file).unwrap();

    // SAFETY: the file was written above.
    let (image, set) = unsafe { (Image::from_file(&file), ImageSet::from_file(&file)) };
    let device = device();
    for module in
        [Module::load(&device, &image.unwrap()), Module::load_best(&device, &set.unwrap())]
    {
        let module = module.unwrap();
        module.kernel::<(*mut f16,)>("add<__half>").unwrap();
        let wrong = module.kernel::<(*mut f64,)>("add<__half>");
        assert_fails(wrong, ErrorKind::TypeMismatch, &["`__half*`, not `*mut f64`"]);
    }
}

/// Compiles a kernel that writes `mark`.
fn marking(mark: i32) -> Program {
    Program::new("__global__ void set(int* p) { *p = MARK; }").define("MARK", mark).kernel("set")
}

/// Loads the best of `images`, and returns its mark.
fn mark_of_best(images: &[(Arch, Image)]) -> Result<i32> {
    let [stream] = streams();
    let set = ImageSet::new(images.iter().map(|(arch, image)| (*arch, image)));
    let kernel = Module::load_best(&device(), &set)?.kernel::<(*mut i32,)>("set")?;
    let mut value = Buffer::zeros(&stream, 1)?;
    // SAFETY: the kernel writes one value.
    unsafe { kernel.launch(&stream, one_thread(), (&mut value,)) }?;
    value.get(&stream, 0)
}

const OLD: Arch = Arch::new(7, 5);

#[test]
fn the_newest_ptx_that_the_driver_accepts_is_loaded() {
    let own = device().arch();
    let old = (OLD, marking(1).to_ptx(OLD).unwrap());
    let old_cubin = (OLD, marking(2).to_cubin(OLD).unwrap());
    let newest = (own, marking(3).to_ptx(own).unwrap());
    assert_eq!(mark_of_best(&[old_cubin, old.clone(), newest]).unwrap(), 3);

    let future = ".version 99.9\n.target sm_75\n.address_size 64\n";
    let future = (own, Image::from_ptx(future).unwrap());
    assert_eq!(mark_of_best(&[future.clone(), old]).unwrap(), 1);
    assert_fails(mark_of_best(&[future]), ErrorKind::IncompatibleImage, &["PTX 99.9"]);
}

#[test]
fn a_set_with_nothing_for_the_device_says_what_it_has() {
    let words = [&format!("the device is {}", device().arch()), "machine code for sm_75"];
    let cubin = marking(1).to_cubin(OLD).unwrap();
    assert_fails(mark_of_best(&[(OLD, cubin)]), ErrorKind::IncompatibleImage, &words);
}

#[test]
#[ignore = "needs a GPU"]
fn machine_code_is_preferred_to_ptx_on_a_gpu() {
    let own = device().arch();
    let images = [(own, marking(1).to_ptx(own).unwrap()), (own, marking(2).to_cubin(own).unwrap())];
    assert_eq!(mark_of_best(&images).unwrap(), 2);
}
