/* Makes nvcc's code generators give the same output in every run. nvcc's other programs are left as they are. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A 32-bit program has no addresses to spare. */
#ifdef __LP64__
#define MAPPING_ALIGNMENT (1UL << 21)
#define BREAK_ALIGNMENT (1UL << 31)

static int generates_code(void) {
    const char *name = program_invocation_short_name;
    return !strcmp(name, "cicc") || !strcmp(name, "ptxas") || !strcmp(name, "nvlink");
}

/* The optimiser's code depends on its addresses, and engines forbid the system call that fixes them.
   The kernel maps nothing here by itself, even with 39 bits of address. */
static unsigned long next_address = 1UL << 36;

void *mmap(void *address, size_t length, int protection, int flags, int file, off_t offset) {
    if (!address && generates_code())
        address = (void *)__sync_fetch_and_add(&next_address, (length + MAPPING_ALIGNMENT - 1) & -MAPPING_ALIGNMENT);
    return (void *)syscall(SYS_mmap, address, length, (long)protection, (long)flags, (long)file, offset);
}

/* A release without jemalloc uses glibc's allocator, which is kept to the program's break.
   The kernel starts the break at a random address in the gigabyte after the program. */
static void fix_break(void) {
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_MAX, 0);
    sbrk(-(unsigned long)sbrk(0) & (BREAK_ALIGNMENT - 1));
}

__attribute__((constructor)) static void start(int count, char **words) {
    if (!generates_code())
        return;
    fix_break();
    /* With several threads, the optimiser's code differs from run to run. */
    while (--count > 1)
        if (!strcmp(words[count - 1], "-split-compile") || !strcmp(words[count - 1], "-split-compile-extended"))
            words[count] = "1";
}

/* Line tables record the time of each source, and a generated source has the clock's. Zero means unknown there. */
int stat(const char *path, struct stat *status) {
    int result = syscall(SYS_newfstatat, (long)AT_FDCWD, path, status, 0L);
    if (generates_code())
        status->st_mtime = 0;
    return result;
}

/* Programs that were linked before glibc 2.33 call `stat` by this name. */
int __xstat(int version, const char *path, struct stat *status) {
    return stat(path, status);
}
#endif
