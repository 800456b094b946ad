//! A project's folder can be given to `files` as it is.

use std::os::unix::fs::symlink;

use crate::support::*;

const WHOLE: &str = "files = [{ from = '.', to = '/app' }]";

fn project(lines: &str, names: &str) -> Sandbox {
    let sandbox = Sandbox::with_wheels();
    sandbox.write("p/r.toml", format!("extends = 'current'\nflavor = 'base'\n{lines}"));
    names.split_whitespace().for_each(|name| drop(sandbox.write(format!("p/{name}"), name)));
    sandbox
}

fn build() -> String {
    format!("build p/r.toml {FIXTURE} -o out")
}

/// The files and links below `/app`, less the recipe and `.dockerignore`.
fn packed(sandbox: &Sandbox) -> String {
    let image = BuiltImage::read(sandbox.path("out"));
    let files = image.files.iter().filter(|(_, item)| !matches!(item, Item::Dir { .. }));
    let names = files.filter_map(|(path, _)| path.strip_prefix("app/"));
    Vec::from_iter(names.filter(|name| !["r.toml", ".dockerignore"].contains(name))).join(" ")
}

fn link(sandbox: &Sandbox, name: &str, target: impl AsRef<std::path::Path>) {
    std::fs::create_dir_all(sandbox.path(name).parent().unwrap()).unwrap();
    symlink(target, sandbox.path(name)).unwrap();
}

/// Made here, so that no scanner takes this file for a leak.
fn token() -> String {
    format!("hf_{}", &sha256("token")[..34])
}

fn key(kind: &str) -> String {
    format!("-----BEGIN {kind}-----\n{}\n-----END {kind}-----\n", sha256(kind))
}

#[test]
fn version_control_and_credentials_stay_out_by_name() {
    let private = ".env .env.local deep/.ENV.production prod.env .envrc .netrc id_ed25519 .ssh/config .pypirc .npmrc \
                   .aws/credentials .docker/config.json .kube/config .streamlit/secrets.toml .cache/huggingface/token \
                   hf_token.txt terraform.tfstate default.tfstate .env~ env.local #.env# prod.env.bak .netrc.bak \
                   me_accessKeys.csv";
    let harmless = ".aws/task.json .docker/start.sh .env.example .env.local.sample .gitignore credentials.py \
                    example.env id_ed25519.pub secrets.py tokenizer.json tokens.txt v/.env/pyvenv.cfg";
    let sandbox = project(WHOLE, &format!("{private} {harmless} .git/config sub/.git .hg/store"));
    for _cached in [false, true] {
        let built = sandbox.ok(&build()).says("left out of /app, as version control: .git, .hg, sub/.git");
        built.says("as credentials: #.env#, .aws/credentials, ").says("terraform.tfstate");
    }
    assert_eq!(packed(&sandbox), Vec::from_iter(harmless.split_whitespace()).join(" "));

    let digest = sandbox.ok(&build()).stdout;
    sandbox.write("p/.git/index", "later");
    sandbox.write("p/.env", "changed");
    assert_eq!(sandbox.ok(&build()).stdout, digest);
}

#[test]
fn credentials_stay_out_by_content() {
    let sandbox = project(WHOLE, "");
    let utf16 = format!("\u{feff}{}", key("PRIVATE KEY")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let account = serde_json::json!({ "type": "service_account", "private_key": key("PRIVATE KEY") });
    let private: [(&str, Vec<u8>); 10] = [
        ("netrc.old", "machine 127.0.0.1\n  login me\n  password sesame\n".into()),
        ("pull.json", r#"{"auths": {"127.0.0.1": {"auth": "c2VzYW1l"}}}"#.into()),
        ("deploy", key("OPENSSH PRIVATE KEY").into()),
        ("tls/both.crt", (key("CERTIFICATE") + &key("RSA PRIVATE KEY")).replace('\n', "\r\n").into()),
        ("saved.txt", utf16),
        ("project-1234.json", format!("{account:#}").into()),
        ("hub.txt", format!("{}\n", token()).into()),
        ("pip.conf", "[global]\nindex-url = https://me:sesame@127.0.0.1/simple\n".into()),
        ("prod.tfvars", "db_password = \"sesame\"\n".into()),
        ("cluster.yaml", "apiVersion: v1\nclusters:\n- name: a\nusers:\n- user:\n    token: sesame\n".into()),
    ];
    let harmless = [
        ("README.md", format!("export HF_TOKEN=hf_{}", "x".repeat(34))),
        ("ca.pem", key("CERTIFICATE") + &key("PUBLIC KEY")),
        ("eos_token.txt", "<|endoftext|>".into()),
        ("parse.py", "HEADER = '-----BEGIN PRIVATE KEY-----'\nFOOTER = '-----END PRIVATE KEY-----'".into()),
        ("plain/pip.conf", "[global]\nindex-url = https://127.0.0.1/simple\n".into()),
        ("requirements.txt", "-i https://me:${TOKEN}@127.0.0.1/simple\n".into()),
        ("site-packages/tls/test.pem", key("PRIVATE KEY")),
    ];
    private.iter().for_each(|(name, content)| drop(sandbox.write(format!("p/{name}"), content)));
    harmless.iter().for_each(|(name, content)| drop(sandbox.write(format!("p/{name}"), content)));
    sandbox.ok(&build()).says("as credentials: cluster.yaml, deploy");
    assert_eq!(packed(&sandbox), harmless.map(|(name, _)| name).join(" "));
}

#[test]
fn a_secret_inside_a_needed_file_stops_the_build_unless_from_names_the_file() {
    for (name, content) in [
        ("train.py", format!("import hub\nhub.login('{}')", token())),
        (
            "large.ipynb",
            format!("{{\"png\": \"{}\", \"source\": \"login('{}')\"}}", "A".repeat(1 << 20), token()),
        ),
        ("app.yaml", format!("port: 1\nkey: |\n  {}", key("EC PRIVATE KEY").replace('\n', "\n  "))),
        ("requirements.txt", "--extra-index-url https://me:sesame@127.0.0.1/simple\ntorch".into()),
    ] {
        let sandbox = project(WHOLE, "");
        sandbox.write(format!("p/{name}"), &content);
        let said = sandbox.fails(&build()).says(name).says("run -e").stderr;
        assert!(!said.contains("sesame") && !said.contains(&token()), "{said}");

        let sandbox = project(
            &format!("files = [{{ from = '{name}', to = '/app/' }}, {{ from = '.env', to = '/app/' }}]"),
            ".env",
        );
        sandbox.write(format!("p/{name}"), &content);
        sandbox.ok(&build());
        assert_eq!(packed(&sandbox), format!(".env {name}"));
    }
}

#[test]
fn dockerignore_is_read_as_docker_reads_it() {
    let names = "a.md b.pyc data/big data/keep/small docs/c.md src/d.pyc src/data src/main.py {x}";
    for (rules, left_out) in [
        ("*.md\n*.pyc", "a.md b.pyc"),
        ("\u{feff}**/*.pyc\r\n# a.md\r\n  /data/  \r\n", "b.pyc data/big data/keep/small src/d.pyc"),
        ("data\n!data/keep", "data/big"),
        ("!data/keep\n./data", "data/big data/keep/small"),
        ("*\n!src\nsrc/*.py?", "a.md b.pyc data/big data/keep/small docs/c.md src/d.pyc {x}"),
        ("**\n! **/*.md", "b.pyc data/big data/keep/small src/d.pyc src/data src/main.py {x}"),
        ("**.md\n{x}\n[^a].pyc\ndata/**/small", "a.md b.pyc data/keep/small docs/c.md {x}"),
    ] {
        let sandbox = project(WHOLE, names);
        sandbox.write("p/.dockerignore", rules);
        sandbox.ok(&build()).says("as .dockerignore lists them");
        let kept = names.split(' ').filter(|name| !left_out.split(' ').any(|other| other == *name));
        assert_eq!(packed(&sandbox), Vec::from_iter(kept).join(" "), "{rules}");
    }
    let sandbox = project(WHOLE, "");
    sandbox.write("p/.dockerignore", "a\n[b");
    sandbox.fails(&build()).says(".dockerignore").says("line 2");
}

#[test]
fn the_recipes_dockerignore_holds_for_a_folder_below_it() {
    let with = |rules: &str| {
        let sandbox = project("files = [{ from = 'dist', to = '/app' }]", "dist/a dist/b.log dist/c dist/d");
        sandbox.write("p/.dockerignore", rules);
        sandbox.write("p/dist/.dockerignore", "d");
        sandbox
    };
    for (rules, kept) in [("dist/a\nc", "b.log c"), ("dist\n**/*.log", "a c"), ("*\n!dist/a", "a")] {
        let sandbox = with(rules);
        sandbox.ok(&build());
        assert_eq!(packed(&sandbox), kept, "{rules}");
    }
    with("dist/*").fails(&build()).says("holds is left out, as .dockerignore lists them");
}

#[test]
fn an_exclude_that_misses_by_its_spelling_is_refused() {
    let with = |glob: &str| {
        project(
            &format!("files = [{{ from = 'app', to = '/app', exclude = ['{glob}'] }}]"),
            "app/a/[b].txt app/BUILD app/notes.txt",
        )
    };
    for glob in [
        "app/notes.txt",
        "./app/notes.txt",
        "p/app/*.txt",
        "../app/notes.txt",
        "app\\notes.txt",
        "notes.txt ",
        "Notes.TXT",
        "*.md, notes.*",
    ] {
        with(glob).fails(&build()).says("matches nothing").says("as in \"/notes.txt\"");
    }
    with("[b].txt").fails(&build()).says("as in \"/a/[[]b[]].txt\"");
    with("").fails(&build()).says("would match every file");
    for glob in ["/srv/sub", "data/*.csv"] {
        let files = format!("files = [{{ from = 'g', to = '/srv', exclude = ['{glob}'] }}]");
        project(&files, "g/sub/data/x.csv").fails(&build()).says("matches nothing");
    }
    with("!notes.txt").fails(&build()).says("cannot bring a file back");
    for glob in ["build", "*.pyc", "app/gone", "/a/[[]b[]].txt"] {
        with(glob).ok(&build());
    }
}

#[test]
fn links_that_leave_the_folder_are_followed_where_outside_allows() {
    let snapshot = |from: &str, outside: bool| {
        let sandbox =
            project(&format!("files = [{{ from = '{from}', to = '/app', outside = {outside} }}]"), "blobs/1");
        sandbox.write("hub/blobs/2", "far");
        link(&sandbox, "p/snapshots/a/near", "../../blobs/1");
        link(&sandbox, "p/snapshots/b/far", "../../../hub/blobs/2");
        link(&sandbox, "p/snapshots/b/folder", sandbox.path("hub/blobs"));
        sandbox
    };
    let sandbox = snapshot("snapshots/a", false);
    sandbox.ok(&build());
    assert_eq!(BuiltImage::read(sandbox.path("out")).text("app/near"), "blobs/1");
    snapshot("snapshots/b", false).fails(&build()).says("outside = true");

    let sandbox = snapshot("snapshots/b", true);
    sandbox.write("home/.netrc", "sesame");
    link(&sandbox, "p/snapshots/b/login", sandbox.path("home/.netrc"));
    sandbox.ok(&build()).says("as credentials: login");
    assert_eq!(packed(&sandbox), "far folder/2");
    sandbox.write("hub/blobs/2", "changed");
    sandbox.ok(&build());
    assert_eq!(BuiltImage::read(sandbox.path("out")).text("app/far"), "changed");

    link(&sandbox, "hub/blobs/up", "..");
    sandbox.fails(&build()).says("holds the link itself");
    std::fs::remove_dir_all(sandbox.path("hub")).unwrap();
    sandbox.fails(&build()).says("which does not exist");
}

#[test]
fn neither_a_link_nor_bytecode_brings_in_a_file_that_is_left_out() {
    let names = "private/a common/b common/c src/conf.py src/__pycache__/conf.cpython-311.pyc \
                 src/main.py src/__pycache__/main.cpython-311.pyc";
    let sandbox = project("files = [{ from = 'src', to = '/app', exclude = ['conf.py'] }]", names);
    sandbox.write("p/.dockerignore", "private\ncommon/b");
    link(&sandbox, "p/src/file", "../private/a");
    link(&sandbox, "p/src/folder", "../private");
    link(&sandbox, "p/src/common", "../common");
    sandbox.ok(&build()).says("as .dockerignore lists them: common/b, file, folder");
    assert_eq!(packed(&sandbox), "__pycache__/main.cpython-311.pyc common/c main.py");
}

#[test]
fn links_within_the_folder_or_into_the_image_stay_links() {
    let sandbox = project(WHOLE, "a .venv/pyvenv.cfg");
    link(&sandbox, "p/.venv/bin/python", sandbox.write("home/python", ""));
    link(&sandbox, "p/relative", "a");
    link(&sandbox, "p/deep/absolute", sandbox.path("p/a"));
    link(&sandbox, "p/cuda", "/usr/local/cuda");
    link(&sandbox, "p/env", "/usr/bin/env");
    sandbox
        .ok(&build())
        .says("this machine's Python: .venv")
        .says("nothing in the image: /app/env (to /usr/bin/env)");
    let image = BuiltImage::read(sandbox.path("out"));
    for (name, target) in [("relative", "a"), ("deep/absolute", "../a"), ("cuda", "/usr/local/cuda")] {
        assert_eq!(image.files[&format!("app/{name}")], Item::Symlink(target.into()));
    }
}

#[test]
fn a_secret_in_a_setting_stops_the_build() {
    for setting in [
        "env.HF_TOKEN = 'sesame'",
        "env.PGPASSWORD = 'sesame'",
        "env.DB_PASS = 'sesame'",
        "env.wandb_api_key = 'sesame'",
        "env.AWS_SECRET_ACCESS_KEY = 'sesame'",
        "env.PIP_INDEX_URL = 'http://name:sesame@127.0.0.1:9/'",
        "env.CACHE = 'redis://:sesame@127.0.0.1'",
        "env.DATA = 'https://127.0.0.1/a?v=1&token=sesame'",
        "env.DSN = 'host=db password=sesame'",
        "env.CONFIG = '{\"clientSecret\": \"sesame\"}'",
        &format!("env.HUB = '{}'", token()),
        "labels.'org.opencontainers.image.source' = 'https://ci:sesame@127.0.0.1/a.git'",
        "labels.'com.example.api-key' = 'sesame'",
        "env.DB_PASSWORD_PROD = 'sesame'",
        "env.OPENAI_API_KEY_2 = 'sesame'",
        "env.VNC_PW = 'k9Xw2mQp'",
        "env.AWS_SECRET_ACCESS_KEY = '/k9Xw2mQpL7vN3b'",
        "env.PIP_INDEX_URL = 'https://k9Xw2mQpL7vN3bR8@127.0.0.1/me'",
        "cmd = ['/serve', '--auth', 'admin:k9Xw2mQp']",
        "cmd = ['/bin/sh', '-c', 'echo root:sesame | chpasswd']",
        "cmd = ['/serve', '--api-key', 'sesame']",
        "cmd = ['/lab', '--ServerApp.token=sesame']",
        "entrypoint = ['/serve', '--password']\ncmd = ['sesame']",
        "entrypoint = ['/bin/sh', '-c', 'HF_TOKEN=sesame exec serve']",
        "cmd = ['/bin/sh', '-c', 'login --token sesame && serve']",
        "cmd = ['/curl', '-H', 'Authorization: Bearer sesame']",
    ] {
        let said = project(setting, "").fails(&build()).says("run -e").stderr;
        assert!(!said.contains("sesame") && !said.contains(&token()), "{said}");
    }
    let said = project("env.HF_TOKEN = 'sesame", "").fails(&build()).says("r.toml:3").stderr;
    assert!(!said.contains("sesame"), "{said}");
}

#[test]
fn settings_that_only_look_secret_are_taken() {
    let settings = r#"
        cmd = ["/serve", "--max-tokens", "100", "--tokenizer", "gpt2", "--ServerApp.token=''", "--token", "$TOKEN",
               "--use-auth-token", "model", "--no-password", "x.py", "--password-file", "pw", "--pad-token", "eos"]
        labels.source = "ssh://git@127.0.0.1/a.git"
        labels.about = "Set the token: see the manual, or ask me@example.com"
        [env]
        TOKENIZERS_PARALLELISM = "false"
        MAX_TOKENS = 100
        MAX_NEW_TOKEN = 512
        PASSWORD_FILE = "/run/secrets/x"
        HF_TOKEN = ""
        HF_TOKEN_PATH = "token"
        HF_HUB_DISABLE_IMPLICIT_TOKEN = 1
        ALLOW_EMPTY_PASSWORD = "yes"
        EOS_TOKEN = "endoftext"
        OPENAI_API_KEY = "EMPTY"
        SSL_PRIVATE_KEY = "/run/secrets/key"
        GPG_KEY = "0123456789ABCDEF"
        SECRET_NAME = "prod"
        IMAGE_PULL_SECRET = "regcred"
        CACHE_KEY = "Linux-Py311"
        RENDER_PASS = "forward"
        PWD = "app"
        DATABASE = "postgres://app@db:5432/app"
        PYTORCH_CUDA_ALLOC_CONF = "expandable_segments:True"
    "#;
    project(settings, "").ok(&build());
}
