# Copies the libraries that the samples load to ./closure, each under the path that the loader uses.
# Each argument is `LIBRARY GLOB`, and names files that a library opens with dlopen, which ldd does not see.
mkdir closure || exit
export LC_ALL=C

# Prints the files named on stdin, and the libraries that they need.
with_needs() {
  while IFS= read -r file; do
    case $file in /samples/*) ;; *) echo "$file" ;; esac
    ldd "$file" 2>/dev/null | sed -n 's|^[^/]*\(/.*\) (0x.*|\1|p' | grep -v ^/samples/
  done | sort -u
}

libc=$(ldd /bin/sh | sed -n 's|.* => \(/.*\)/libc\.so.*|\1|p')
{
  find /samples -type f -perm -100
  # The following programs run the samples in a Kubernetes pod.
  for name in /bin/sh tail timeout; do command -v $name; done
  # The host's driver needs these from the image.
  for name in libdl.so.2 libm.so.6 libpthread.so.0 librt.so.1 libgcc_s.so.1 libXext.so.6; do
    [ ! -e "$libc/$name" ] || echo "$libc/$name"
  done
} | with_needs >needed

# The loop runs twice, since an opened library may open another.
for _ in 1 2; do
  while IFS= read -r file; do
    echo "$file"
    for rule; do
      # shellcheck disable=SC2254 # These are globs.
      case ${file##*/} in ${rule% *}) find "${file%/*}/" -maxdepth 1 -name "${rule#* }" ;; esac
    done
  done <needed | with_needs >grown
  mv grown needed
done

set -e
for file in /etc/ld.so.cache /etc/passwd /etc/group; do
  [ ! -e $file ] || echo $file >>needed
done
while IFS= read -r file; do
  # Each file is copied once under its real path, and its other names become links.
  real=$(readlink -f "$file")
  mkdir -p "closure${real%/*}" "closure${file%/*}"
  [ -e "closure$real" ] || cp "$real" "closure$real"
  [ -e "closure$file" ] || ln -sf "$real" "closure$file"
done <needed
