// Preloaded into a process, this acts as a host that lacks what the environment names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/shm.h>

#define REAL(name) ((__typeof__(name)*)dlsym(RTLD_NEXT, #name))

// As on NFS, an exclusive lock needs a file that is open for writing.
int flock(int descriptor, int operation) {
  if (getenv("HOST_HAS_NO_LOCKS")) {
    errno = ENOLCK;
    return -1;
  }
  if (getenv("HOST_HAS_NFS") && (operation & LOCK_EX) &&
      (fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDONLY) {
    errno = EBADF;
    return -1;
  }
  return REAL(flock)(descriptor, operation);
}

int shmget(key_t key, size_t bytes, int flags) {
  if (!getenv("HOST_HAS_NO_SEGMENTS")) return REAL(shmget)(key, bytes, flags);
  errno = ENOSPC;
  return -1;
}

FILE* fopen64(const char* path, const char* mode) {
  const char* other = strcmp(path, "/proc/meminfo") == 0 ? getenv("HOST_MEMINFO") : NULL;
  return REAL(fopen64)(other ? other : path, mode);
}
