//! Tests the saved form of images. Every release must read version 1, which is spelled out here
//! without the library's code.

use cuda_sys::{Arch, ErrorKind, Image, ImageSet, Result, ext};
use twox_hash::XxHash3_128;

fn number(value: u64) -> Vec<u8> {
    value.to_le_bytes().into()
}

fn string(text: &str) -> Vec<u8> {
    [number(text.len() as u64), text.into()].concat()
}

fn list(items: &[Vec<u8>]) -> Vec<u8> {
    [number(items.len() as u64), items.concat()].concat()
}

fn hash(bytes: &[u8]) -> Vec<u8> {
    XxHash3_128::oneshot(bytes).to_le_bytes().into()
}

/// Encodes a type that is passed by value.
fn value_type(name: &str, bytes: u64) -> Vec<u8> {
    [string(name), number(0), number(bytes), string(name), number(bytes), number(0)].concat()
}

/// Encodes a set with an image for each architecture and kind. Each image's code is PTX text whose
/// comment has the image's position.
fn saved(version: u64, targets: &[(&str, bool)]) -> Vec<u8> {
    let name = [string("k<1>"), string("_Z1k"), list(&[list(&[value_type("Pair", 8)])])].concat();
    let field = [string("b"), number(4), value_type("int", 4)].concat();
    let layout = [string("Alias"), value_type("Pair", 8), list(&[field])].concat();
    let rest = [string("a log"), list(&[name]), list(&[layout])].concat();
    let code = |index| string(&format!(".version 8.0 // {index}"));
    let images =
        Vec::from_iter((0..targets.len()).map(|index| [code(index), rest.clone()].concat()));
    let entries = Vec::from_iter(targets.iter().zip(&images).map(|(&(arch, is_ptx), image)| {
        [string(arch), number(is_ptx.into()), number(image.len() as u64), hash(image)].concat()
    }));
    let table = [b"CUDAIMGS".to_vec(), number(version), list(&entries)].concat();
    [table.clone(), hash(&table), images.concat()].concat()
}

fn read_image(bytes: &[u8]) -> Result<Image> {
    // SAFETY: no driver or linker sees the image.
    unsafe { Image::from_bytes(bytes.into()) }
}

#[test]
fn version_1_is_read_and_written() {
    let bytes = saved(1, &[("sm_80", true)]);
    let image = read_image(&bytes).unwrap();
    assert_eq!((image.as_ptx(), image.log()), (Some(".version 8.0 // 0"), "a log"));
    assert_eq!(Vec::from_iter(image.names()), [("k<1>", "_Z1k")]);
    assert_eq!(image.types("k<1>"), Some(vec!["Pair"]));
    let [layout] = ext::layouts(&image) else { panic!("expected one layout") };
    assert_eq!(
        (&*layout.name, &*layout.fields[0].name, layout.fields[0].offset),
        ("Alias", "b", 4)
    );

    assert_eq!(ImageSet::new([(Arch::new(8, 0), &image)]).as_bytes(), bytes);
    let file = tempfile::NamedTempFile::new().unwrap();
    image.save(&file).unwrap();
    assert_eq!(std::fs::read(file).unwrap(), saved(1, &[("", true)]));
}

#[test]
fn a_device_gets_the_images_that_it_can_run_best_first() {
    let cubins = ["sm_80", "sm_86", "sm_90", "sm_90a", "sm_100f"].map(|arch| (arch, false));
    let ptx = ["sm_80", "sm_90a", "sm_100f", "sm_100"].map(|arch| (arch, true));
    // SAFETY: no driver or linker sees the images.
    let set = unsafe { ImageSet::from_bytes(saved(1, &[&cubins[..], &ptx].concat())) }.unwrap();
    let cases = [
        ("7.5", ""),
        ("8.0", "05"),
        ("8.9", "105"),
        ("9.0", "3265"),
        ("10.3", "4785"),
        ("12.0", "85"),
    ];
    for (device, expected) in cases {
        let images = set.images_for(device.parse().unwrap());
        let last_byte =
            |image: Result<Image>| char::from(*image.unwrap().as_bytes().last().unwrap());
        assert_eq!(String::from_iter(images.map(last_byte)), expected, "{device}");
    }
}

#[test]
fn any_damage_is_an_error() {
    let bytes = saved(1, &[("sm_80", true)]);
    for index in 8..bytes.len() {
        let mut changed = bytes.clone();
        changed[index] ^= 0x10;
        let inserted = [&bytes[..index], b"\r", &bytes[index..]].concat();
        for damaged in [&changed, &inserted, &bytes[..index]] {
            assert_eq!(read_image(damaged).unwrap_err().kind(), ErrorKind::InvalidImage, "{index}");
        }
    }
}

#[test]
fn the_wrong_kind_of_file_is_named() {
    let message = |bytes: &[u8]| read_image(bytes).unwrap_err().to_string();
    assert!(message(&saved(2, &[])).contains("version 2"));
    assert!(message(&saved(1, &[("sm_80", true), ("sm_90", true)])).contains("as an `ImageSet`"));
    // SAFETY: no driver or linker sees the bytes.
    let plain = unsafe { ImageSet::from_bytes(b".version 8.0".as_slice()) };
    assert!(plain.unwrap_err().to_string().contains("`Image` reads NVIDIA's own formats"));
}
