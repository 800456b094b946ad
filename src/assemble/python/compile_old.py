"""Does the work of compile.py for Python 2.7 and 3.6: compile_old.py OUTPUT TIME FOLDER

Their bytecode has no hash of its source, but its time, which is TIME for every file of an image.
"""
import os
import py_compile
import struct
import sys


def bytecode_of(source):
    # type: (str) -> str
    if sys.version_info[0] == 2:
        return source + "c"
    from importlib.util import cache_from_source

    return cache_from_source(source)


output, time, folder = sys.argv[1:]
paths = [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]
for source in sorted(path for path in paths if path.endswith(".py") and not os.path.islink(path)):
    target = output + bytecode_of(source)
    if os.path.exists(bytecode_of(source)):
        continue
    if not os.path.isdir(os.path.dirname(target)):
        os.makedirs(os.path.dirname(target))
    try:
        py_compile.compile(source, target, doraise=True)
    except py_compile.PyCompileError as failure:
        # A file for another Python, or with a null byte, is skipped as pip skips it.
        if not isinstance(failure.exc_value, (SyntaxError, TypeError, ValueError)):
            raise
        continue
    with open(target, "r+b") as bytecode:
        bytecode.seek(4)
        bytecode.write(struct.pack("<I", int(time) & 0xFFFFFFFF))
