//! Puts together the Rust module of a program.

use cuda_nvrtc::ext::{Inputs, OTHER_FIELDS};
use cuda_nvrtc::{Image, ImageSet, Result};
use cuda_sys::ext::{self, CppType, Name};

use super::names::{Namespace, invalid};
use super::overrides::Overrides;
use super::structs;
use super::types::{RESERVED_TYPES, RESERVED_VARIABLES, Types};

/// The longest tuple that is a signature.
const MAX_PARAMETERS: usize = 32;

const RESERVED_FIELDS: &[&str] = &["module"];
const RESERVED_METHODS: &[&str] = &["load", "clone"];

/// The parts of a module that depend on the program.
#[derive(Default)]
struct Parts {
    structs: String,
    /// The fields of `Kernels`, one for each kernel.
    fields: String,
    /// The methods of `Kernels`, one for each global.
    methods: String,
    /// The bodies of the functions `images` and `Kernels::load`.
    images: String,
    load: String,
}

/// Returns the module for the program `name`. Without `images`, it has only placeholders.
pub(crate) fn module(
    name: &str,
    program: Inputs,
    images: Option<&ImageSet>,
    mut overrides: Overrides,
) -> Result<String> {
    let Parts { structs, fields, methods, images, load } = match images {
        Some(images) => {
            typed_parts(name, program, &representative(program, images)?, &mut overrides)?
        }
        None => placeholder_parts(program, &mut overrides)?,
    };
    Ok(format!(
        "// Written by cuda-build.

{structs}/// Returns the program's images, which are embedded in this crate.
pub fn images() -> cuda_core::Result<cuda_core::ImageSet> {{
    {images}
}}

/// The program's kernels, loaded on one device.
#[derive(Clone, Debug)]
pub struct Kernels {{
    /// The module that has the kernels.
    pub module: cuda_core::Module,
{fields}}}

impl Kernels {{
    /// Loads the best image for `device`, and blocks and fails as `Module::load_best` does.
    pub fn load(device: &cuda_core::Device) -> cuda_core::Result<Self> {{
        {load}
    }}
{methods}}}
"
    ))
}

/// Returns one of the images, after checking that the types are the same in all of them.
fn representative(program: Inputs, images: &ImageSet) -> Result<Image> {
    let mut images = images.images();
    let first = images.next().ok_or_else(|| invalid("there are no images".into()))??;
    for other in images {
        let other = other?;
        let mut names = program.kernels().chain(program.globals());
        let mut layouts = ext::layouts(&first).iter().zip(ext::layouts(&other));
        let different = names
            .find(|name| types_of(&first, name) != types_of(&other, name))
            .or_else(|| Some(&layouts.find(|(first, other)| first != other)?.0.name));
        if let Some(name) = different {
            return Err(invalid(format!("the types of `{name}` depend on the architecture")));
        }
    }
    Ok(first)
}

fn types_of<'a>(image: &'a Image, name: &str) -> Option<&'a [CppType]> {
    Name::find(ext::names(image), name)?.types.as_deref()
}

fn typed_parts(
    name: &str,
    program: Inputs,
    image: &Image,
    overrides: &mut Overrides,
) -> Result<Parts> {
    let mut parts = Parts::default();
    let mut types = Types::new(ext::layouts(image), overrides);
    for layout in ext::layouts(image) {
        types.element(&layout.cpp_type)?;
    }

    let mut lookups = String::new();
    let mut namespace = Namespace::new(RESERVED_FIELDS);
    for kernel in program.kernels() {
        let field = namespace.add(kernel, types.overrides.name(kernel))?;
        let parameters = types_of(image, kernel);
        let signature = signature(kernel, parameters, &mut types)?;
        let cpp_parameters = image.types(kernel).map_or("…".into(), |types| types.join(", "));
        parts.fields += &format!(
            "    /// `{kernel}({cpp_parameters})`\n    pub {field}: cuda_core::Kernel<{signature}>,\n"
        );
        lookups += &format!("            {field}: module.kernel({kernel:?})?,\n");
    }

    let mut namespace = Namespace::new(RESERVED_METHODS);
    for global in program.globals() {
        let method = namespace.add(global, types.overrides.name(global))?;
        let element = match types_of(image, global) {
            Some([cpp]) => types.element(cpp)?.code,
            _ => "u8".into(),
        };
        parts.methods += &global_method(global, &method, &element);
    }

    types.overrides.check_all_are_used()?;
    parts.structs = types.code;
    parts.images = format!(
        "// SAFETY: the build script has written these bytes from a set of images.
    unsafe {{ cuda_core::ImageSet::from_bytes(::core::include_bytes!(\"{name}.images\").as_slice()) }}"
    );
    parts.load = format!(
        "let module = cuda_core::Module::load_best(device, &images()?)?;
        Ok(Self {{\n{lookups}            module,\n        }})"
    );
    Ok(parts)
}

/// Returns the tuple of a kernel's parameters, or `Dynamic` if no tuple can describe them.
fn signature(kernel: &str, parameters: Option<&[CppType]>, types: &mut Types) -> Result<String> {
    let mut rust_types = Vec::new();
    for (index, cpp) in parameters.unwrap_or_default().iter().enumerate() {
        let chosen = types.overrides.parameter(kernel, index);
        rust_types.push(chosen.map_or_else(|| types.parameter(cpp), Ok)?);
    }
    Ok(match &rust_types[..] {
        _ if parameters.is_none_or(|all| all.len() > MAX_PARAMETERS) => "cuda_core::Dynamic".into(),
        [only] => format!("({only},)"),
        all => format!("({})", all.join(", ")),
    })
}

/// Returns the method that looks up a global. `method` can include generic parameters.
fn global_method(global: &str, method: &str, element: &str) -> String {
    format!(
        "
    /// Looks up the global `{global}`, as `Module::global` does.
    pub fn {method}(&self) -> cuda_core::Result<cuda_core::OwnedSlice<{element}>> {{
        self.module.global::<[{element}]>({global:?})
    }}
"
    )
}

fn placeholder_parts(program: Inputs, overrides: &mut Overrides) -> Result<Parts> {
    let failure = "Err(cuda_core::embedded::not_compiled())";
    let load = format!("let _ = device;\n        {failure}");
    let mut parts = Parts { images: failure.into(), load, ..Parts::default() };

    let mut namespace = Namespace::new(RESERVED_TYPES);
    for (cpp_name, fields) in program.structs() {
        let mut field_names = Namespace::new(RESERVED_VARIABLES);
        let name = namespace.add(cpp_name, overrides.name(cpp_name))?;
        let fields = fields.iter().filter(|field| *field != OTHER_FIELDS);
        let fields = fields.map(|it| field_names.add(it, overrides.field_name(cpp_name, it)));
        parts.structs +=
            &structs::placeholder(&name, cpp_name, &fields.collect::<Result<Vec<_>>>()?);
    }
    let mut namespace = Namespace::new(RESERVED_FIELDS);
    for kernel in program.kernels() {
        let field = namespace.add(kernel, overrides.name(kernel))?;
        parts.fields += &format!(
            "    /// `{kernel}`. Its parameters are not shown, because it was not compiled.
    pub {field}: cuda_core::embedded::UncompiledKernel,\n"
        );
    }
    let mut namespace = Namespace::new(RESERVED_METHODS);
    for global in program.globals() {
        let method = namespace.add(global, overrides.name(global))?;
        parts.methods += &global_method(global, &format!("{method}<T: cuda_core::Pod>"), "T");
    }
    Ok(parts)
}
