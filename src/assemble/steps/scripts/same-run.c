/* Shows a program the same heap addresses and file times in every run. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A 32-bit program has no addresses to spare. */
#ifdef __LP64__
#define MAPPING_ALIGNMENT (1UL << 21)
#define BREAK_ALIGNMENT (1UL << 31)

/* Engines forbid the system call that fixes addresses. The kernel maps nothing here, even with 39 bits of address. */
static unsigned long next_address = 1UL << 36;

void *mmap(void *address, size_t length, int protection, int flags, int file, off_t offset) {
    if (!address)
        address = (void *)__sync_fetch_and_add(&next_address, (length + MAPPING_ALIGNMENT - 1) & -MAPPING_ALIGNMENT);
    return (void *)syscall(SYS_mmap, address, length, (long)protection, (long)flags, (long)file, offset);
}

/* The kernel starts the break at a random address in the gigabyte after the program. */
__attribute__((constructor)) static void align_break(void) {
    sbrk(-(unsigned long)sbrk(0) & (BREAK_ALIGNMENT - 1));
}

/* Line tables record the time of each source, and a generated source has the clock's. Zero means unknown there. */
int stat(const char *path, struct stat *status) {
    int result = syscall(SYS_newfstatat, (long)AT_FDCWD, path, status, 0L);
    status->st_mtime = 0;
    return result;
}

/* Programs that were linked before glibc 2.33 call `stat` by this name. */
int __xstat(int version, const char *path, struct stat *status) {
    return stat(path, status);
}
#endif
