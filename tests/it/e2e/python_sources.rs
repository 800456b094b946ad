//! Python packages that are built from source, with the real interpreter, index and compilers.

use super::{cudaimg, tool};
use crate::support::*;

const START: &str = "extends = 'current'\nflavor = 'base'\narchitectures = ['90']\n";

fn in_project(sandbox: &Sandbox, arguments: &str) -> Ran {
    run(cudaimg(arguments).env("CUDAIMG_RUNNER", "sandbox").current_dir(sandbox.path("app")))
}

fn python(sandbox: &Sandbox, code: &str) -> String {
    in_project(sandbox, &format!("run recipe.toml --gpus none -- python -I -c {code:?}")).exits(0).stdout
}

#[test]
#[ignore = "needs user namespaces, git, uv, and the real index and packages"]
fn a_project_with_a_dynamic_setup_py_is_locked_built_and_edited() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "tools/tool/pyproject.toml",
        "[build-system]\nrequires = ['setuptools', 'setuptools-scm']\n\
        [project]\nname = 'tool'\ndynamic = ['version']\n[tool.setuptools_scm]",
    );
    sandbox.write("tools/tool/tool/__init__.py", "");
    sandbox.write("tools/tool/tool/data.txt", "shipped");
    let repository = sandbox.path("tools").display().to_string();
    for command in ["init", "add .", "commit -m first", "tag v2.5"] {
        tool(&format!("git -C {repository} -c user.name=test -c user.email=test@example.com {command}"));
    }
    let setup = "from setuptools import setup\n\
        setup(name='app', version='1', py_modules=['app'], setup_requires=['six'],\n\
              install_requires=open('needs.txt').read().split(), extras_require={'more': ['tool>=2']})";
    sandbox.write("app/setup.py", setup);
    sandbox.write("app/needs.txt", "docopt==0.6.2");
    sandbox.write("app/app.py", "EDITION = 1");
    let requirements = format!("['-e .[more]', 'tool @ git+file://{repository}@v2.5#subdirectory=tool']");
    sandbox.write("app/recipe.toml", format!("{START}python.requirements = {requirements}"));
    in_project(&sandbox, "lock recipe.toml").exits(0).says("docopt will be built from source");
    let lock = sandbox.read("app/recipe.lock");
    assert!(lock.contains("build:six") && !lock.contains("tools c") && !lock.contains(&repository), "{lock}");

    let code = "import app, docopt, importlib.metadata as m, importlib.resources as r, importlib.util as u; \
        print(app.EDITION, m.version('tool'), (r.files('tool') / 'data.txt').read_text(), u.find_spec('six'))";
    assert_eq!(python(&sandbox, code), "1 2.5 shipped None");

    sandbox.write("app/app.py", "EDITION = 2");
    sandbox.write("app/setup.py", setup.replace("version='1'", "version='2'"));
    in_project(&sandbox, "lock recipe.toml --check").exits(0);
    in_project(&sandbox, "build recipe.toml -o ../out").exits(0);
    in_project(&sandbox, "verify oci:../out --recipe recipe.toml").exits(0);
    in_project(&sandbox, "sbom oci:../out")
        .exits(0)
        .says("pkg:generic/app@2")
        .says("docopt-0.6.2.tar.gz")
        .says("six-");

    sandbox.write("app/app.py", format!("TOKEN = 'ghp_{}'", "aB3xQ7mZ9".repeat(4)));
    in_project(&sandbox, "build recipe.toml").exits(1).says("anyone with the image could read");
    sandbox.write("app/app.py", "EDITION = 2");
    sandbox.write("app/needs.txt", "docopt==0.6.2 six");
    in_project(&sandbox, "build recipe.toml").exits(1).says("its dependencies have changed");
    in_project(&sandbox, "lock recipe.toml --check").exits(1).says("six");
}

#[test]
#[ignore = "needs user namespaces, uv, and the real index and packages"]
fn a_setup_py_that_looks_for_a_ready_wheel_is_told_that_there_is_none() {
    let sandbox = Sandbox::new();
    let setup = |caught: &str| {
        let script = format!(
            "import setuptools, urllib.request\n\
             try: urllib.request.urlretrieve('https://server.invalid/fast.whl')\n\
             except {caught}: setuptools.setup(name='fast', version='1', py_modules=['fast'])"
        );
        sandbox.write("app/setup.py", script);
    };
    setup("urllib.error.HTTPError");
    sandbox.write("app/fast.py", "MADE = 'here'");
    sandbox.write("app/recipe.toml", format!("{START}python.requirements = ['.']"));
    in_project(&sandbox, "lock recipe.toml").exits(0);
    assert_eq!(python(&sandbox, "import fast; print(fast.MADE)"), "here");

    setup("KeyError");
    in_project(&sandbox, "build recipe.toml").exits(1).says("in a step with `network = true`");
}

#[test]
#[ignore = "needs user namespaces, uv, and the real index and packages"]
fn a_project_that_only_an_editable_install_could_import_is_built_once() {
    let sandbox = Sandbox::new();
    let setup = "from setuptools import setup, find_packages\nsetup(name='paper', version='1', packages=find_packages())";
    sandbox.write("app/setup.py", setup);
    sandbox.write("app/paper/models/net.py", format!("SEED = {}", fastrand::u64(..)));
    sandbox.write("app/recipe.toml", format!("{START}python.requirements = ['-e .']"));
    in_project(&sandbox, "lock recipe.toml").exits(0);
    let found = python(&sandbox, "import paper.models.net as net; print(net.__file__)");
    assert!(found.ends_with("site-packages/paper.source/paper/models/net.py"), "{found}");
    // An engine that does not exist could build nothing.
    let mut build = cudaimg("build recipe.toml --runner engine");
    run(build.env("DOCKER_HOST", "unix:///nowhere").current_dir(sandbox.path("app"))).exits(0);
}

#[test]
#[ignore = "needs user namespaces, uv, and the real index and packages"]
fn a_workspace_that_uv_has_locked_is_installed() {
    let sandbox = Sandbox::new();
    let project = |name, backend, rest| {
        format!(
            "[build-system]\n{backend}\n[project]\nname = '{name}'\nversion = '1'\nrequires-python = '>=3.9'\n{rest}"
        )
    };
    let root = "dependencies = ['core[fast]']\n[tool.uv]\nworkspace.members = ['libs/*']\nsources.core.workspace = true";
    sandbox.write(
        "app/pyproject.toml",
        project("app", "requires = ['hatchling']\nbuild-backend = 'hatchling.build'", root),
    );
    sandbox.write("app/app/__init__.py", "import core");
    let flit = "requires = ['flit_core']\nbuild-backend = 'flit_core.buildapi'";
    sandbox.write(
        "app/libs/core/pyproject.toml",
        project("core", flit, "description = ''\noptional-dependencies.fast = ['six==1.16.0']"),
    );
    sandbox.write("app/libs/core/core.py", "import six");
    tool(&format!("env UV_SYSTEM_CERTS=true uv lock --directory {}", sandbox.path("app").display()));
    for input in ["lock = 'uv.lock'", "requirements = 'pyproject.toml'"] {
        sandbox.write("app/recipe.toml", format!("{START}python.{input}"));
        in_project(&sandbox, "lock recipe.toml").exits(0);
        assert_eq!(python(&sandbox, "import app; print(app.core.six.__version__)"), "1.16.0");
    }
}

#[test]
#[ignore = "needs user namespaces, uv, and the real index and packages"]
fn slow_a_cuda_extension_is_reproducible_and_never_loses_its_kernels_in_silence() {
    let sandbox = Sandbox::new();
    let setup = "import glob, os, subprocess\nfrom setuptools import Extension, setup\n\
        kernels = ['kernel.o'] if os.environ.get('WITH_KERNELS') else []\n\
        kernels and subprocess.check_call('nvcc -Xcompiler -fPIC -c kernel.cu'.split())\n\
        module = Extension('fast', glob.glob('*.c'), extra_objects=kernels, libraries=['yaml', 'stdc++', 'cudart_static'],\n\
                           library_dirs=['/usr/local/cuda/lib64'])\n\
        setup(name='fast', version='1', ext_modules=[module])";
    sandbox.write("app/setup.py", setup);
    sandbox.write("app/kernel.cu", "__global__ void twice(float *x) { *x *= 2; }");
    sandbox.write("app/module.c", "#include <Python.h>\n#include <yaml.h>\n\
        static PyModuleDef module = { PyModuleDef_HEAD_INIT, \"fast\" };\n\
        PyMODINIT_FUNC PyInit_fast(void) { module.m_doc = yaml_get_version_string(); return PyModule_Create(&module); }");
    let section =
        "[python]\nrequirements = ['.']\nbuild_packages = ['libyaml-dev']\nbuild_components = ['nvcc']";
    let build = |lines: &str| {
        sandbox.write("app/recipe.toml", format!("{START}{lines}\n{section}"));
        in_project(&sandbox, "lock recipe.toml").exits(0);
        in_project(&sandbox, "build recipe.toml -o ../out")
    };
    build("").exits(1).says("has CUDA code, such as kernel.cu").says("cpu_only");
    build("env.WITH_KERNELS = '1'").exits(1).says("add \"libyaml-0-2\"");
    build("env.WITH_KERNELS = '1'\npackages = ['libyaml-0-2']").exits(0);
    in_project(&sandbox, "verify oci:../out --recipe recipe.toml").exits(0);
    assert_eq!(
        python(&sandbox, "import fast, shutil; print(fast.__doc__[:4], shutil.which('gcc'))"),
        "0.2. None"
    );
}
