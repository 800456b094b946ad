"""Calls a project's build backend (PEP 517): backend.py JOB

JOB is JSON. The result is one file in $DESTDIR. This script also runs on Python 2.7, so its types are comments.
"""
import glob
import importlib
import itertools
import json
import os
import re
import sys
import tempfile
import traceback
import zipfile

MYPY = False
if MYPY:
    from typing import Any, Dict, Iterator, List, Optional

# Projects keep CUDA code that is no part of their package in folders of these names.
ASIDE = re.compile(r"(?i)^(tests?|examples?|samples?|docs?|bench(marks?)?|demos?|tutorials?|\..*)$")
GPU_CODE = (b".nv_fatbin", b"libcudart.so", b"libcuda.so", b"libnvrtc.so")


class SortedScan(object):
    """os.scandir in the order of names. The order of a `glob` becomes the order in which objects are linked."""

    scan = getattr(os, "scandir", None)  # type: Any

    def __init__(self, path="."):  # type: (Any) -> None
        self.entries = iter(sorted(SortedScan.scan(path), key=lambda entry: entry.name))

    def __iter__(self):  # type: () -> Iterator[Any]
        return self

    def __next__(self):  # type: () -> Any
        return next(self.entries)

    def __enter__(self):  # type: () -> SortedScan
        return self

    def __exit__(self, *_):  # type: (Any) -> None
        pass

    def close(self):  # type: () -> None
        pass


class SortedList(object):
    """os.listdir in the order of names. pathlib would turn a plain function into a method."""

    listdir = os.listdir  # type: Any

    def __call__(self, path="."):  # type: (Any) -> List[Any]
        return sorted(SortedList.listdir(path))


class FixedNames(object):
    """The names of temporary folders, which backends compile in, and which thus end up in libraries."""

    numbers = itertools.count()

    def __next__(self):  # type: () -> str
        return "%08d" % next(self.numbers)

    next = __next__


def make_reproducible():  # type: () -> None
    setattr(os, "listdir", SortedList())
    if SortedScan.scan:
        setattr(os, "scandir", SortedScan)
    setattr(tempfile, "_name_sequence", FixedNames())


def read(path):  # type: (str) -> bytes
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read()


def write(path, content):  # type: (str, bytes) -> None
    with open(path, "wb") as file:
        file.write(content)


def stand_in_for_git(version):  # type: (Any) -> None
    """A source has no history, from which these backends would take the version and the list of files."""
    if version:
        for name in (
            "SETUPTOOLS_SCM_PRETEND_VERSION",
            "PDM_BUILD_SCM_VERSION",
            "POETRY_DYNAMIC_VERSIONING_BYPASS",
            "UV_DYNAMIC_VERSIONING_BYPASS",
            "PBR_VERSION",
        ):
            os.environ.setdefault(name, version)
    write("MANIFEST.in", b"graft .\n" + read("MANIFEST.in"))


def stand_in_for_card():  # type: () -> None
    """Many a setup.py compiles its CUDA code only where it sees a card, and has no variable to say otherwise."""
    script = read("setup.py")
    if b"torch.cuda.is_available" in script and not re.search(b"FORCE_CUDA|TORCH_CUDA_ARCH_LIST", script):
        importlib.import_module("torch.utils.cpp_extension")
        setattr(sys.modules["torch.cuda"], "is_available", lambda: True)


def stand_in_for_server():  # type: () -> None
    """Many a setup.py looks for a ready wheel on a server, and compiles only if the server answers that it has none."""
    client = importlib.import_module("urllib.request" if sys.version_info[0] > 2 else "urllib2")  # type: Any

    def not_found(_handler, _connection, request, **_):  # type: (Any, Any, Any, Any) -> None
        address = request.get_full_url()
        raise client.HTTPError(address, 404, "could not resolve host, since a build has no network", {}, None)

    client.AbstractHTTPHandler.do_open = not_found


def load_backend(name, folders):  # type: (str, List[str]) -> Any
    sys.path[:] = [os.path.abspath(folder) for folder in folders] + [folder for folder in sys.path if folder]
    module, _, attributes = name.partition(":")
    backend = importlib.import_module(module)  # type: Any
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    return backend


def settings_of(pairs):  # type: (List[str]) -> Dict[str, Any]
    lists = {}  # type: Dict[str, List[str]]
    for key, _, value in (str(pair).partition("=") for pair in pairs):
        lists.setdefault(key, []).append(value)
    return {key: values[0] if len(values) == 1 else values for key, values in lists.items()}


def build_wheel(backend, settings):  # type: (Any, Any) -> zipfile.ZipFile
    folder = tempfile.mkdtemp()
    return zipfile.ZipFile(os.path.join(folder, backend.build_wheel(folder, settings)))


def metadata(backend, settings):  # type: (Any, Any) -> bytes
    if hasattr(backend, "prepare_metadata_for_build_wheel"):
        folder = tempfile.mkdtemp()
        backend.prepare_metadata_for_build_wheel(folder, settings)
        return read(glob.glob(folder + "/*.dist-info/METADATA")[0])
    wheel = build_wheel(backend, settings)
    return wheel.read(next(name for name in wheel.namelist() if re.match(r"[^/]+\.dist-info/METADATA$", name)))


def cuda_sources():  # type: () -> List[str]
    found = []  # type: List[str]
    for parent, folders, names in os.walk("."):
        folders[:] = [name for name in folders if not ASIDE.match(name)]
        found += [os.path.join(parent, name)[2:] for name in names if name.endswith(".cu")]
    return found


def lacks_cuda(wheel):  # type: (zipfile.ZipFile) -> bool
    """Whether a project with CUDA code has built a wheel that can neither run nor compile that code."""
    names = wheel.namelist()
    compiled = [name for name in names if wheel.open(name).read(4) == b"\x7fELF"]
    if any(name.endswith((".ptx", ".cubin", ".fatbin")) for name in names):
        return False
    if not compiled:
        return b"CUDAExtension" in read("setup.py") and not any(name.endswith(".cu") for name in names)
    return not any(sign in content for content in map(wheel.read, compiled) for sign in GPU_CODE)


def python_files():  # type: () -> List[str]
    """The files of a project that `setup.py develop` would let Python import, with the data beside them."""
    found = [name for name in glob.glob("*.py") if name != "setup.py"]
    for top in (name for name in os.listdir(".") if not ASIDE.match(name)):
        files = [os.path.join(parent, name) for parent, _, names in os.walk(top) for name in names]
        found += files if any(name.endswith(".py") for name in files) else []
    return sorted(found)


def add_source(path, name, files):  # type: (str, str, List[str]) -> None
    """A project with no `__init__.py` builds an empty wheel, and works only with `pip install -e`."""
    with zipfile.ZipFile(path, "a", zipfile.ZIP_STORED, True) as wheel:
        if b"find_packages" in read("setup.py") and all(".dist-info/" in member for member in wheel.namelist()):
            wheel.writestr(zipfile.ZipInfo(name + ".pth"), name + ".source\n")
            for file in files:
                wheel.writestr(zipfile.ZipInfo("%s.source/%s" % (name, file)), read(file))


def repack(wheel, path):  # type: (zipfile.ZipFile, str) -> None
    """The order of a wheel's members, and how they are compressed, would reach the layer."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_STORED, True) as packed:
        for name in sorted(set(wheel.namelist())):
            member = zipfile.ZipInfo(name)
            member.external_attr = wheel.getinfo(name).external_attr
            packed.writestr(member, wheel.read(name))


def main(job):  # type: (Dict[str, Any]) -> Optional[str]
    """Returns the reason if the result is refused."""
    # CMake and Meson would install below DESTDIR, and not where the backend looks.
    output = os.environ.pop("DESTDIR")
    os.chdir(os.path.join(".", job["subdirectory"]))
    del sys.argv[1:]
    make_reproducible()
    stand_in_for_server()
    if job["asks_git"]:
        stand_in_for_git(job["git_version"])
    if job["tools"] == "cuda" and not job["cpu_only"]:
        stand_in_for_card()
    elif job["cpu_only"]:
        os.environ.pop("FORCE_CUDA", None)
    backend, settings = load_backend(job["backend"], job["backend_path"]), settings_of(job["settings"]) or None

    if job["hook"] == "requirements":
        lines = getattr(backend, "get_requires_for_build_wheel", lambda _: [])(settings)  # type: List[Any]
        write(output + "/requirements", "\n".join(map(str, lines)).encode("utf-8"))
    elif job["hook"] == "metadata":
        write(output + "/METADATA", metadata(backend, settings))
    else:
        sources, files, wheel = cuda_sources(), python_files(), build_wheel(backend, settings)
        if sources and not job["cpu_only"] and lacks_cuda(wheel):
            return (
                "%s has CUDA code, such as %s, and was built without it. Give the project's switch for CUDA in `env`, "
                'or after its requirement as `-C KEY=VALUE`; or write `cpu_only = ["%s"]` in `[python]`.'
                % (job["name"], sources[0], job["name"])
            )
        path = os.path.join(output, os.path.basename(str(wheel.filename)))
        repack(wheel, path)
        add_source(path, job["name"], files)
    return None


try:
    REFUSAL = main(json.loads(sys.argv[1]))
except ImportError:
    traceback.print_exc()
    REFUSAL = "If setup.py imports a package that it does not declare, add that package to `requirements`."
except (Exception, SystemExit) as failure:
    # A backend exits with a message of its own, which a traceback would push out of sight.
    sys.stderr.write("%s\n" % failure if isinstance(failure, SystemExit) else traceback.format_exc())
    REFUSAL = "If a header or a program is missing, add its Debian package to `build_packages` in `[python]`."
sys.stdout.flush()
sys.exit(REFUSAL)
