//! An image with no base: local files, and the libraries that they load.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fencepost::local::Search;

use super::cleanup::Cleanup;
use super::{DOCKER_WAIT, text, unique_name};

/// An image with a name of its own. It is removed on drop, so drop its containers first.
pub struct Image {
    name: String,
    _cleanup: Cleanup,
}

impl Image {
    /// An empty image.
    pub fn builder() -> ImageBuilder {
        let path = "ENV PATH=/usr/local/bin".to_owned();
        ImageBuilder { files: BTreeMap::new(), instructions: vec![path] }
    }

    /// Stands in for the `nats` image on Alpine: a `nats-server`, `wget` and `chown`.
    pub async fn broker() -> Self {
        let server = Search::from_env().find().await.expect("a nats-server");
        let tools = Self::builder().tool("wget").tool("chown");
        tools.program(server.path(), "nats-server").build().await
    }

    /// What to run it by.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// The contents and settings of an [`Image`].
pub struct ImageBuilder {
    /// The local file for each path in the image.
    files: BTreeMap<PathBuf, PathBuf>,
    instructions: Vec<String>,
}

impl ImageBuilder {
    /// Adds a file, which any user may read and run.
    pub fn file(mut self, local: impl Into<PathBuf>, inside: impl Into<PathBuf>) -> Self {
        self.files.insert(inside.into(), local.into());
        self
    }

    /// Adds a folder's files, but for the files and folders whose names are in `without`.
    pub fn folder(mut self, local: &Path, inside: &Path, without: &[&str]) -> Self {
        let entries = local.read_dir().unwrap_or_else(|error| panic!("{local:?}: {error}"));
        for entry in entries.flatten() {
            let (path, name) = (entry.path(), entry.file_name());
            if without.iter().any(|unwanted| name == *unwanted) {
                continue;
            } else if path.is_dir() {
                self = self.folder(&path, &inside.join(name), without);
            } else if path.is_file() {
                self = self.file(path, inside.join(name));
            }
        }
        self
    }

    /// Puts an executable on the image's `PATH`.
    pub fn program(self, local: impl Into<PathBuf>, name: &str) -> Self {
        self.file(local, Path::new("/usr/local/bin").join(name))
    }

    /// Puts a program from this machine's `PATH` on the image's.
    pub fn tool(self, name: &str) -> Self {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let mut paths = std::env::split_paths(&folders).map(|folder| folder.join(name));
        let found = paths.find(|path| path.is_file());
        self.program(found.unwrap_or_else(|| panic!("{name} is not on PATH")), name)
    }

    /// Applies a line such as `ENV A=b` or `CMD ["x"]`.
    pub fn instruction(mut self, line: &str) -> Self {
        self.instructions.push(line.to_owned());
        self
    }

    /// Takes the user, environment, ports and command from the last stage of a Dockerfile.
    pub fn configured_as(self, dockerfile: &Path) -> Self {
        let all = fs::read_to_string(dockerfile).expect("a Dockerfile");
        let stage = all.rsplit("\nFROM ").next().unwrap_or_default();
        let settings = ["USER ", "ENV ", "EXPOSE ", "WORKDIR ", "ENTRYPOINT ", "CMD "];
        let lines = stage.lines().filter(|line| settings.iter().any(|word| line.starts_with(word)));
        lines.fold(self, Self::instruction)
    }

    /// Adds the libraries that `ldd` names for its programs and `.so` files, and builds it.
    pub async fn build(self) -> Image {
        let name = unique_name();
        let label = format!("fencepost-test={name}");
        let image = Image { name: name.clone(), _cleanup: Cleanup::of(label.clone()) };
        let all = self.instruction(&format!("LABEL {label}"));
        let import = tokio::task::spawn_blocking(move || all.with_libraries().import(&name));
        let imported = tokio::time::timeout(DOCKER_WAIT, import).await;
        imported.expect("docker import ends").expect("the image is built");
        image
    }

    fn with_libraries(self) -> Self {
        let loads = |inside: &Path| {
            inside.starts_with("/usr/local/bin") || inside.extension().is_some_and(|it| it == "so")
        };
        let loaders = self.files.iter().filter(|(inside, _)| loads(inside)).map(|(_, local)| local);
        // It fails for a static program, which needs nothing.
        let mut ldd = Command::new("ldd");
        let listed = ldd.args(loaders).env_remove("LD_LIBRARY_PATH").output().expect("ldd runs");
        let listed = text(&listed.stdout);
        let paths = listed.lines().filter_map(|line| line.strip_prefix('\t')?.rsplit_once(" (0x"));
        paths.fold(self, |image, (library, _)| match library.split_once(" => ") {
            // The image has no cache of other folders, but the loader always looks in this one.
            Some((name, path)) => image.file(path, Path::new("/usr/lib").join(name)),
            None if library.starts_with('/') => image.file(library, library),
            None => image,
        })
    }

    fn import(self, name: &str) {
        let mut docker = Command::new("docker");
        docker.arg("import").args(self.instructions.iter().flat_map(|line| ["--change", line]));
        docker.args(["-", name]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut docker = docker.spawn().expect("docker starts");
        let sent = self.archive(BufWriter::new(docker.stdin.take().expect("stdin is piped")));
        let output = docker.wait_with_output().expect("it is our child");
        assert!(output.status.success(), "docker import: {} ({sent:?})", text(&output.stderr));
        sent.expect("the image's files can be read");
    }

    fn archive(&self, to: impl io::Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(to);
        let mut folders: Vec<_> =
            self.files.keys().flat_map(|path| path.ancestors().skip(1)).collect();
        folders.sort();
        folders.dedup();
        let folders = folders.into_iter().skip(1).map(|folder| (folder, None));
        let files = self.files.iter().map(|(inside, local)| (inside.as_path(), Some(local)));
        for (inside, local) in folders.chain(files) {
            let inside = inside.strip_prefix("/").unwrap_or(inside);
            let mut header = tar::Header::new_gnu();
            if let Some(local) = local {
                let file = File::open(local);
                let file = file.map_err(|cause| io::Error::other(format!("{local:?}: {cause}")))?;
                // Python trusts a compiled module only while its source keeps its time.
                header.set_metadata(&file.metadata()?);
                own(&mut header);
                archive.append_data(&mut header, inside, file)?;
            } else {
                header.set_entry_type(tar::EntryType::Directory);
                header.set_size(0);
                own(&mut header);
                archive.append_data(&mut header, inside, io::empty())?;
            }
        }
        archive.into_inner()?.flush()
    }
}

fn own(header: &mut tar::Header) {
    header.set_uid(0);
    header.set_gid(0);
    header.set_mode(0o755);
}
