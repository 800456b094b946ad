//! Steps, with the real nvcc and Debian.

use std::process::Command;

use super::cudaimg;
use crate::support::{BuiltImage, Ran, Sandbox, run};

const HEAD: &str = "extends = 'current'\nflavor = 'base'\narchitectures = ['90']\n";
const MAKEFILE: &str = "\
program: main.o kernel.o internal.o\n\tnvcc -o $@ $^
%.o: %.cu\n\tnvcc -g -Xcompiler -march=native -c $< -o $@
install: program\n\tinstall -D program $(DESTDIR)/bin/program\n";
/// `nvcc -E` leaves this code out, so a cache that trusts it would miss an edit.
const MAIN: &str = "#include <stdio.h>\n#ifndef __CUDA_ARCH__\n#include \"word.h\"\n#endif
int main() {\n#ifndef __CUDA_ARCH__\nprintf(\"%s %d\", WORD, __CUDA_ARCH_LIST__);\n#endif\n}\n";
/// nvcc names a module with no external symbol after its own process number.
const INTERNAL: &str =
    "namespace { __global__ void unused() {} }\nstatic void *kept __attribute__((used)) = (void *)unused;\n";

struct Project(Sandbox);

impl Project {
    /// A variable keeps an earlier run's steps in the shared cache from answering for this one.
    fn new(steps: &str) -> Self {
        let project = Self(Sandbox::new());
        project.set_steps(steps);
        project
    }

    fn set_steps(&self, steps: &str) {
        let run = self.0.path("").display().to_string();
        self.0.write("r.toml", format!("{HEAD}env.TEST_RUN = '{run}'\n{steps}"));
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = cudaimg(arguments);
        command.current_dir(self.0.path("")).env_remove("CUDAIMG_RUNNER");
        command
    }

    #[track_caller]
    fn ok(&self, arguments: &str) -> Ran {
        run(&mut self.command(arguments)).exits(0)
    }

    #[track_caller]
    fn fails(&self, arguments: &str) -> Ran {
        run(&mut self.command(arguments)).exits(1)
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        run(self.command("run r.toml --runner sandbox --gpus none -- sh -ec").arg(script)).exits(0).stdout
    }
}

fn step(name: &str, run: &str) -> String {
    format!("[[steps]]\nname = '{name}'\ncomponents = ['nvcc']\nrun = '''{run}'''\n")
}

#[test]
#[ignore = "needs Docker, the sandbox and the real toolkit"]
fn a_cached_build_equals_a_cold_one_in_either_runner() {
    let counted = "ccache --zero-stats; make -j install; ccache --print-stats | grep -e ^cache_miss -e ^direct_cache_hit";
    let project = Project::new(&(step("program", "make -j install") + "from = 'src'\n"));
    let sources = [
        ("Makefile", MAKEFILE),
        ("main.cu", MAIN),
        ("internal.cu", INTERNAL),
        ("word.h", "#define WORD \"one\""),
    ];
    sources.iter().for_each(|(name, text)| drop(project.0.write(format!("src/{name}"), text)));
    project.0.write("src/kernel.cu", "__global__ void scale(float *x) { *x *= 2; }\n");
    assert_eq!(project.shell("program"), "one 900");

    project.0.write("src/word.h", "#define WORD \"two\"");
    project.ok("build r.toml -o out");
    assert_eq!(project.shell("program"), "two 900");
    run(project.command("verify oci:out --recipe r.toml").env("CUDAIMG_RUNNER", "engine"))
        .exits(0)
        .says("verified: ");

    project.0.write("src/word.h", "#define WORD \"three\"");
    project.set_steps(&(step("program", &format!("{counted} | xargs; false")) + "from = 'src'\n"));
    project.fails("build r.toml").says("step `program`").says("cache_miss 1 direct_cache_hit 2");
}

#[test]
#[ignore = "needs Docker, the sandbox and the real toolkit"]
fn the_compilers_heap_has_the_same_addresses_in_every_run() {
    let probe = r#"#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
__attribute__((destructor)) void report() {
    for (int size = 64; size < 1 << 26 && !strncmp(program_invocation_short_name, "cicc", 4); size *= 8)
        fprintf(stderr, "%p ", malloc(size));
}"#;
    let commands = "cc -shared -fPIC probe.c -o probe.so
LD_PRELOAD=$PWD/probe.so nvcc -ptx kernel.cu 2>$DESTDIR/addresses";
    let project = Project::new(&(step("probe", commands) + "from = 'src'\n"));
    project.0.write("src/probe.c", probe);
    project.0.write("src/kernel.cu", "__global__ void scale(float *x) { *x *= 2; }\n");
    project.ok("build r.toml -o out");
    assert_eq!(BuiltImage::read(project.0.path("out")).text("addresses").matches("0x").count(), 7);
    run(project.command("verify oci:out --recipe r.toml").env("CUDAIMG_RUNNER", "engine"))
        .exits(0)
        .says("verified: ");
}

#[test]
#[ignore = "needs the sandbox and the real toolkit"]
fn the_optimiser_runs_on_one_thread() {
    let probe = r#"#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <string.h>
static char **words;
__attribute__((constructor)) void keep(int count, char **given) { words = given; }
__attribute__((destructor)) void report() {
    for (char **word = words; *word && strstr("cicc nvlink", program_invocation_short_name); word++)
        if (!strncmp(*word, "-split-compile", 14))
            fprintf(stderr, "%s %s\n", program_invocation_short_name, word[1]);
}"#;
    let commands = "cc -shared -fPIC probe.c -o probe.so; export LD_PRELOAD=$PWD/probe.so
NVCC_APPEND_FLAGS=--split-compile=0 nvcc -dlto -dc main.cu 2>$DESTDIR/threads
nvcc -dlto --split-compile-extended 4 main.o 2>>$DESTDIR/threads";
    let project = Project::new(&(step("probe", commands) + "from = 'src'\n"));
    project.0.write("src/probe.c", probe);
    project.0.write("src/main.cu", "__global__ void scale(float *x) { *x *= 2; }\nint main() {}\n");
    project.ok("build r.toml -o out");
    assert_eq!(BuiltImage::read(project.0.path("out")).text("threads"), "cicc 1\nnvlink 1\n");
}

#[test]
#[ignore = "needs the sandbox and the real toolkit"]
fn objects_hold_neither_the_time_of_a_generated_source_nor_a_random_number() {
    let commands = "echo '__global__ void scale(float *x) { *x *= 2; }' > made.cu; echo 'int one() { return 1; }' > one.c
nvcc -lineinfo -c made.cu -o $DESTDIR/lines.o; nvcc -G -c made.cu -o $DESTDIR/debug.o
gcc -flto -c one.c -o $DESTDIR/lto.o; gcc --coverage -c one.c -o $DESTDIR/coverage.o";
    let project = Project::new(&step("objects", commands));
    project.ok("build r.toml -o out");
    project.ok("verify oci:out --recipe r.toml").says("verified: ");
}

#[test]
#[ignore = "needs Docker, the sandbox and the real toolkit"]
fn find_lists_files_by_name_in_either_runner() {
    let commands = "mkdir -p z/empty; touch {h,a,g,b,f,c,e,d} z/{y,x}
find . -empty -exec sh -c 'echo $0$LD_PRELOAD' {} ';' | xargs >$DESTDIR/found";
    let project = Project::new(&step("list", commands));
    project.ok("build r.toml -o out --runner engine");
    let found = BuiltImage::read(project.0.path("out")).text("found");
    assert_eq!(found, "./a ./b ./c ./d ./e ./f ./g ./h ./z/empty ./z/x ./z/y\n");
    project.ok("verify oci:out --recipe r.toml").says("verified: ");
}

#[test]
#[ignore = "needs the sandbox and the real toolkit"]
fn steps_use_earlier_ones_and_change_the_image() {
    let library = "echo 'int answer() { return 42; }' | cc -shared -xc - -o libanswer.so\ninstall -D libanswer.so -t $DESTDIR/usr/local/lib";
    let program = "echo 'int answer(); int main() { return answer() - 42; }' | cc -xc - -lanswer -o ask\n./ask; install -D ask -t $DESTDIR/usr/local/bin";
    let project =
        Project::new(&format!("{}ship = false\n{}", step("library", library), step("program", program)));
    project
        .fails("build r.toml")
        .says("libanswer.so, needed by /usr/local/bin/ask")
        .says("take out its `ship = false`");

    let compiled = step("library", library) + &step("program", program);
    let tidy = "[[steps]]\nname = 'tidy'\nin_image = true\nrun = 'ask; rm -r /usr/share/zoneinfo/Asia; env > /env'\n";
    project.set_steps(&(compiled.clone() + tidy));
    run(project.command("build r.toml -o out").env("OF_THIS_MACHINE", "1")).exits(0);
    let image = BuiltImage::read(project.0.path("out"));
    assert!(!image.text("env").contains("OF_THIS_MACHINE") && image.text("env").contains("CUDAARCHS=90\n"));
    assert!(image.open("cudaimg").is_none());
    assert_eq!(
        project.shell("unset LD_LIBRARY_PATH; ask; ls -d /usr/share/zoneinfo/A[sf]*"),
        "/usr/share/zoneinfo/Africa"
    );

    project.set_steps(&format!(
        "app = '/usr/local/bin/ask'\nworkdir = '/usr/local/bin'\nentrypoint = ['./ask']\n{compiled}"
    ));
    project.ok("build r.toml -o app");
    let app = BuiltImage::read(project.0.path("app"));
    assert!(app.open("usr/local/lib/libanswer.so").is_some() && app.open("bin/sh").is_none());
    project.ok("run oci:app --runner sandbox --gpus none");
    project.fails("build r.toml --app /usr/bin/none").says("the steps made /usr/local/bin/ask");
}

#[test]
#[ignore = "needs the sandbox and the real toolkit"]
fn what_would_be_wrong_is_named() {
    let project = Project::new(&step("idle", "echo > file"));
    project.fails("build r.toml").says("step `idle` put no file in $DESTDIR");

    project.set_steps(&step(
        "sanitized",
        "echo 'int main() {}' | cc -fsanitize=address -xc - -o $DESTDIR/program",
    ));
    project.fails("build r.toml").says("add \"libasan8\" to the recipe's `packages`");

    project
        .0
        .write("src/settings.py", format!("token = 'hf_{}'\n", "aB3dE5fG7h".repeat(4).get(..34).unwrap()));
    project.set_steps(&(step("copy", "cp -r . $DESTDIR/app") + "from = 'src'\n"));
    project.fails("build r.toml").says("settings.py, which is copied to /app/settings.py");

    let driver =
        "echo 'int cuInit(int); int start() { return cuInit(0); }' | cc -shared -xc - -lcuda -o libstart.so
        echo 'int start(); int main() { return start(); }' | cc -xc - -L. -lstart -Wl,-rpath,$PWD; ./a.out";
    project.set_steps(&step("driver", driver));
    project.fails("build r.toml").says("step `driver` failed with status 34");

    project.set_steps(&step("prefix", "install -D /bin/true $DESTDIR$DESTDIR/bin/true"));
    project.fails("build r.toml").says("give a prefix such as /usr/local");

    project.set_steps(&step("noisy", "echo 'a.cu(3): error: no'; seq 100; false"));
    project.fails("build r.toml").says("  | a.cu(3): error: no\n  | ...\n  | 71\n");

    project.set_steps(&step("download", "exec 3<>/dev/tcp/server.invalid/80"));
    project.fails("build r.toml").says("in a step with `network = true`");

    project.set_steps(&step("clock", "date +%N > $DESTDIR/now; echo > $DESTDIR/steady"));
    let digest = project.ok("build r.toml -o out").stdout;
    let differs =
        project.fails("verify oci:out --recipe r.toml").says("step clock gave other files").says("~ /now");
    assert!(!differs.stdout.contains("~ /steady"));
    assert_eq!(project.ok("build r.toml").stdout, digest);
}

#[test]
#[ignore = "needs the sandbox and the real toolkit"]
fn no_step_runs_again_with_cache_from() {
    // Each run of these steps gives other files, so an equal digest shows that neither ran.
    let first = step("first", "date +%N > $DESTDIR/first") + "ship = false\n";
    let project = Project::new(
        &(first + &step("second", "mkdir $DESTDIR/lib; date +%N | cat - /first > $DESTDIR/lib/second")),
    );
    let registry = crate::support::Registry::start();
    let name = format!("{}/steps:1", registry.host);
    let digest = project.ok(&format!("build r.toml --push -t {name}")).stdout;
    let mut elsewhere = project.command(&format!("build r.toml --push -t {name} --cache-from {name}"));
    assert_eq!(run(elsewhere.env("CUDAIMG_CACHE", project.0.path("empty"))).exits(0).stdout, digest);
}
