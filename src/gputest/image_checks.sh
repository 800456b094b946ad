# Collects the facts for the image checks. Any step may fail, since missing output is itself a result.
cuda=/usr/local/cuda
PATH=$PATH:/sbin:/usr/sbin

if [ -e $cuda/bin/nvcc ] || command -v nvcc >/dev/null; then
  nvcc --version >nvcc 2>&1
fi
find / -xdev ! -type d ! \( -path '*/stubs/*.so.1' -lname 'lib*.so' ! -lname '*/*' \) >files 2>/dev/null
ldconfig -p >cache 2>/dev/null

libraries=$cuda/lib64
[ -d $libraries ] || libraries=$cuda/lib
for library in "$libraries"/*.so*; do
  # A link is a library's other name, unless it leads to a Python package's file.
  case $(readlink "$library") in "" | *-packages/*) ;; *) continue ;; esac
  if [ -f "$library" ]; then
    echo "$library:"
    ldd "$library" 2>&1
  fi
done >libraries
exit 0
