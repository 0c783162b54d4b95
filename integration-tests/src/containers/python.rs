//! This machine's Python, and the SDK, in an image.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{ImageBuilder, printed, succeeds};

const DESCRIBE: &str = "import os, sys, sysconfig
print(os.path.realpath(sys.executable), sysconfig.get_path('stdlib'), sys.version, sep='\\n')";
const UNUSED: &[&str] =
    &["site-packages", "dist-packages", "test", "tests", "idlelib", "tkinter", "ensurepip"];

/// This machine's Python, with what it needs to import the SDK as it is in this repository.
pub struct Python {
    /// The interpreter itself, and not a wrapper of it.
    pub program: PathBuf,
    /// The folders for `PYTHONPATH`.
    pub path: [PathBuf; 2],
    library: PathBuf,
}

impl Python {
    /// Whether there is one that the SDK supports, with pip.
    pub fn is_available() -> bool {
        succeeds(&["python3", "-c", "import pip, sys; sys.exit(sys.version_info < (3, 10))"])
    }

    /// pip installs the SDK's dependencies into `cache`, once.
    pub async fn find(cache: &Path) -> Self {
        let mut describe = Command::new("python3");
        describe.args(["-c", DESCRIBE]);
        let described = printed(describe).await;
        let mut lines = described.lines().map(PathBuf::from);
        let (program, library) = (lines.next().expect("a path"), lines.next().expect("a path"));
        let sdk = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("sdk");
        let path = [dependencies(&sdk, cache, &described).await, sdk.join("python/src")];
        Self { program, path, library }
    }
}

impl ImageBuilder {
    /// Adds `python3`, and the SDK as it is in this repository. pip installs the SDK's dependencies
    /// into `cache`, once.
    pub async fn python(self, cache: &Path) -> Self {
        let Python { program, path: [packages, sdk], library } = Python::find(cache).await;

        // The folder of files for linking against Python has a name like `config-3.11-x86_64`.
        let names = library.read_dir().expect("Python's library").flatten();
        let names: Vec<_> = names.flat_map(|entry| entry.file_name().into_string()).collect();
        let linking = names.iter().map(String::as_str).filter(|name| name.starts_with("config-"));
        let unused: Vec<_> = linking.chain(UNUSED.iter().copied()).collect();
        let home = Path::new("/usr/local");
        let inside = home.join(Path::new(library.parent().and_then(Path::file_name).expect("lib")));
        self.program(program, "python3")
            .folder(&library, &inside.join(library.file_name().expect("a name")), &unused)
            .folder(&packages, Path::new("/packages"), &[])
            .folder(&sdk, Path::new("/packages"), &[])
            .instruction("ENV PYTHONHOME=/usr/local PYTHONPATH=/packages PYTHONUNBUFFERED=1")
    }
}

/// A folder with the versions that the conformance suite pins, for the Python that is `described`.
async fn dependencies(sdk: &Path, cache: &Path, described: &str) -> PathBuf {
    let pins = sdk.join("conformance/requirements.txt");
    let wanted = (described, fs::read(&pins).expect("the requirements"));
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(wanted);
    let folder = cache.join(format!("python-{hash:016x}"));
    if !folder.exists() {
        fs::create_dir_all(cache).expect("the cache is writable");
        let draft = tempfile::tempdir_in(cache).expect("the cache is writable");
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet", "aiohttp", "--constraint"]).arg(pins);
        pip.arg("--target").arg(draft.path());
        printed(pip).await;
        // Another test may have been quicker.
        _ = fs::rename(&draft, &folder);
    }
    folder
}
