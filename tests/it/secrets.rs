//! A password or token appears in nothing that cudaimg writes or prints.

use bstr::ByteSlice;

use crate::support::archive::{Archive, tool};
use crate::support::file_server::FileServer;
use crate::support::makeself::Payload;
use crate::support::*;

/// Every secret here has these letters.
const MARK: &str = "sesame";

fn assert_clean(place: &str, content: &[u8]) {
    let mut unpacked = Vec::new();
    let _ = std::io::copy(&mut flate2::read::MultiGzDecoder::new(content), &mut unpacked);
    for secret in [MARK.to_owned(), encoded_login()] {
        let found = [content, &unpacked]
            .into_iter()
            .find_map(|text| text.lines().find(|line| line.contains_str(&secret)));
        assert_eq!(found.map(|line| line.to_str_lossy()), None, "in {place}");
    }
}

#[test]
fn a_password_in_every_place_that_takes_one_is_in_no_output() {
    let (sandbox, registry) = (Sandbox::new(), Registry::guarded(Guard::Basic));
    let (name, (_, runfile)) = ("own.run", runfile::nested().packed(Payload::runfile).remove(0));
    sandbox.write(format!("archive/{name}"), runfile);
    Archive::new(&sandbox).publish("tiny", &[tool("shell", "1")]);
    let server = FileServer::start(sandbox.path("archive"));
    let url = server.url.replace("://", "://name:sesame1@");
    let recipe = format!(
        "extends = '9.1'\nflavor = 'base'\nbase = 'tiny'\nplatforms = ['linux/amd64']\n\
         runfile.urls.'linux/amd64' = {{ toolkit = '{url}/{name}?token=sesame2', patches = [] }}\n\
         component.cudnn.archive_url = '{url}?token=sesame3'\n\
         [bases.tiny]\npackages.base = ['shell']\n[bases.tiny.archive]\nsuites = ['tiny']\nsections = ['main']\n\
         keyring = 'archive.asc'\nurls = ['{url}?token=sesame4']\nsecurity_urls = ['{url}']\n"
    );
    let dead = recipe.replace(server.url.trim_start_matches("http://"), "127.0.0.1:9");
    let inputs = [
        ("r.toml", recipe.clone()),
        ("gone.toml", recipe.replace(name, "gone.run")),
        ("dead.toml", dead),
        ("typo.toml", format!("extends = '9.1'\nrunfile.urls.'linux/amd64'.tolkit = '{url}'")),
        ("cut.toml", format!("extends = '9.1'\nbase = '{url}")),
        ("type.toml", format!("extends = '9.1'\nplatforms = '{url}'")),
        ("base.toml", "extends = '9.1'\nbase = 'name:sesame5@127.0.0.1:9/base'".to_owned()),
    ];
    inputs.iter().for_each(|(name, text)| drop(sandbox.write(name, text)));
    let (host, mirror) = (&registry.host, format!("{url}/none?token=sesame6"));
    let commands = [
        (0, "lock r.toml".to_owned()),
        (0, format!("build r.toml -o out --mirror '{mirror}'")),
        (0, format!("build r.toml --mirror '{mirror}'")),
        (0, "fetch r.toml -o fetched".into()),
        (0, "export r.toml exported".into()),
        (0, format!("push r.toml {host}/cuda:1")),
        (0, format!("verify {host}/cuda:1 --recipe r.toml")),
        (0, "sbom oci:out".into()),
        (0, "sbom r.toml --provenance".into()),
        (0, "inspect oci:out --packages".into()),
        (0, "list r.toml".into()),
        (0, "matrix r.toml".into()),
        (0, "build --help".into()),
        (1, "lock gone.toml".into()),
        (1, "lock dead.toml".into()),
        (1, "build typo.toml".into()),
        (1, "build cut.toml".into()),
        (1, "build type.toml".into()),
        (1, "build base.toml".into()),
        (1, format!("build {url}/r.toml")),
        (1, "inspect name:sesame7@127.0.0.1:9/cuda".into()),
        (2, "push r.toml name:sesame8@127.0.0.1:9/cuda".into()),
        (2, "build r.toml --mirror ftp://name:sesame9@127.0.0.1:9".into()),
        (2, format!("list r.toml {url}")),
        (2, format!("build r.toml --mirorr={url} --flavor {url}")),
        (3, "run r.toml".into()),
    ];
    for (status, arguments) in commands {
        for form in ["", " --json"] {
            let mut command = sandbox.command(&format!("{arguments}{form}"));
            command
                .envs(login_variables(host))
                .env("CUDAIMG_MIRROR", &mirror)
                .env("ALL_PROXY", "http://name:sesame10@127.0.0.1:1");
            command.env("DOCKER_HOST", "ssh://name:sesame11@127.0.0.1:9");
            let _ = std::fs::remove_dir_all(sandbox.path("exported"));
            let ran = run(&mut command).exits(status);
            assert_clean(&arguments, (ran.stdout + &ran.stderr).as_bytes());
        }
    }
    for file in walkdir::WalkDir::new(sandbox.path("")).into_iter().map(|file| file.unwrap().into_path()) {
        if file.is_file() && inputs.iter().all(|(name, _)| !file.ends_with(name)) {
            let name = file.display().to_string();
            assert_clean(&name, &[std::fs::read(&file).unwrap(), name.clone().into()].concat());
        }
    }
    let storage = registry.storage();
    storage
        .blobs
        .values()
        .chain(storage.manifests.values().map(|(_, content)| content))
        .for_each(|blob| assert_clean("the registry", blob));
}

#[test]
fn a_login_in_a_released_images_record_is_not_printed() {
    let sandbox = Sandbox::with_released_files();
    let mut image = foreign::Editable::open(&sandbox.path("out"));
    image.config["cudaimg.plan"]["system"]["archive"] =
        serde_json::json!({ "urls": ["http://name:sesame@127.0.0.1:9/debian"] });
    image.save();
    for command in ["sbom oci:out", "sbom oci:out --provenance", "inspect oci:out --json"] {
        assert_clean(command, sandbox.ok(command).stdout.as_bytes());
    }
}
