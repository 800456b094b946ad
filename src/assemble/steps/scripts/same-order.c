/* Lists folders by name, for a program of one thread. An engine lists them in its disk's order. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct listing {
    DIR *folder;
    struct dirent64 **entries;
    int count, given;
    struct listing *next;
} *listings;

static struct listing **place_of(DIR *folder) {
    struct listing **place = &listings;
    while (*place && (*place)->folder != folder)
        place = &(*place)->next;
    return place;
}

static int by_name(const struct dirent64 **a, const struct dirent64 **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

struct dirent64 *readdir64(DIR *folder) {
    struct listing **place = place_of(folder);
    if (!*place) {
        char path[32];
        sprintf(path, "/proc/self/fd/%d", dirfd(folder));
        *place = calloc(1, sizeof **place);
        (*place)->folder = folder;
        (*place)->count = scandir64(path, &(*place)->entries, NULL, by_name);
    }
    return (*place)->given < (*place)->count ? (*place)->entries[(*place)->given++] : NULL;
}

#ifdef __LP64__
struct dirent *readdir(DIR *folder) {
    return (struct dirent *)readdir64(folder);
}
#endif

int closedir(DIR *folder) {
    struct listing **place = place_of(folder), *listing = *place;
    if (listing) {
        *place = listing->next;
        while (listing->count > 0)
            free(listing->entries[--listing->count]);
        free(listing->entries);
        free(listing);
    }
    return ((int (*)(DIR *))dlsym(RTLD_NEXT, "closedir"))(folder);
}

/* This library comes first in LD_PRELOAD, and must not reach the programs that `find -exec` starts. */
__attribute__((constructor)) static void leave_children_alone(void) {
    setenv("LD_PRELOAD", strchr(getenv("LD_PRELOAD"), ' ') + 1, 1);
}
