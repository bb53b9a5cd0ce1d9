//! Writes the Kotlin, Swift or JavaScript that calls a compiled library.

use anyhow::{Result, bail};
use uniffi_bindgen::bindings::{GenerateOptions, TargetLanguage, generate};
use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [platform, library, directory] = &arguments[..] else {
        bail!("usage: rrproto-bindgen kotlin|swift|web LIBRARY DIRECTORY");
    };
    let language = match platform.as_str() {
        "kotlin" => TargetLanguage::Kotlin,
        "swift" => TargetLanguage::Swift,
        "web" => {
            let mut bindgen = Bindgen::new();
            bindgen.input_path(library).out_name("core").web(true)?;
            return bindgen
                .omit_default_module_path(false)
                .remove_name_section(true)
                .generate(directory);
        }
        _ => bail!("the platforms are kotlin, swift and web"),
    };
    generate(GenerateOptions {
        languages: vec![language],
        source: library.into(),
        out_dir: directory.into(),
        ..Default::default()
    })
}
