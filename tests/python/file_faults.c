// Preloaded into a process, this counts the calls that change files, from Python, C++ and Rust
// alike, and can kill the process or fail at one of them. It can also act as a poor file system.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// The tests set and read these through ctypes.
char faults_folder[4096];  // Only calls on files within it count. Empty turns all this off.
long faults_calls;
long faults_at = -1;
long faults_span = 1;  // How many calls fail, from that one on.
int faults_errno;  // With which that call fails, or 0 to be killed before it.
int faults_poor;   // No locks, no hard links, no modes, and no syncing of folders.

static int IsInside(int descriptor, const char* path) {
  if (!faults_folder[0]) return 0;
  char link[64], place[4096] = "";
  if (descriptor == AT_FDCWD) {
    strcpy(link, "/proc/self/cwd");
  } else {
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  }
  if (path[0] != '/' && readlink(link, place, sizeof place - 1) < 0) return 0;
  char whole[8200];
  snprintf(whole, sizeof whole, "%s%s%s", place, place[0] ? "/" : "", path);
  return strncmp(whole, faults_folder, strlen(faults_folder)) == 0;
}

static int Fails(int descriptor, const char* path) {
  if (!IsInside(descriptor, path)) return 0;
  const long call = __sync_fetch_and_add(&faults_calls, 1);
  if (faults_at < 0 || call < faults_at || call >= faults_at + faults_span) return 0;
  if (!faults_errno) kill(getpid(), SIGKILL);
  errno = faults_errno;
  return 1;
}

static int Lacks(int problem) {
  if (faults_poor) errno = problem;
  return faults_poor;
}

static int IsFolder(int descriptor) {
  struct stat status;
  return fstat(descriptor, &status) == 0 && S_ISDIR(status.st_mode);
}

#define REAL(name) ((__typeof__(name)*)dlsym(RTLD_NEXT, #name))
#define WRAP(name, parameters, arguments, fails) \
  int name parameters { return (fails) ? -1 : REAL(name) arguments; }
#define WRAP_OPEN(name)                                                                     \
  int name(const char* path, int flags, ...) {                                              \
    va_list rest;                                                                           \
    va_start(rest, flags);                                                                  \
    const int mode = va_arg(rest, int);                                                     \
    va_end(rest);                                                                           \
    return (flags & O_CREAT) && Fails(AT_FDCWD, path) ? -1 : REAL(name)(path, flags, mode); \
  }

WRAP_OPEN(open)
WRAP_OPEN(open64)
WRAP(rename, (const char* a, const char* b), (a, b), Fails(AT_FDCWD, b))
WRAP(renameat, (int d, const char* a, int e, const char* b), (d, a, e, b), Fails(e, b))
WRAP(link, (const char* a, const char* b), (a, b), Lacks(EPERM) || Fails(AT_FDCWD, b))
WRAP(mkdir, (const char* a, mode_t mode), (a, mode), Fails(AT_FDCWD, a))
WRAP(rmdir, (const char* a), (a), Fails(AT_FDCWD, a))
WRAP(remove, (const char* a), (a), Fails(AT_FDCWD, a))
WRAP(unlink, (const char* a), (a), Fails(AT_FDCWD, a))
WRAP(unlinkat, (int d, const char* a, int flags), (d, a, flags), Fails(d, a))
WRAP(chmod, (const char* a, mode_t mode), (a, mode), Lacks(EPERM) || Fails(AT_FDCWD, a))
WRAP(ftruncate64, (int d, off64_t size), (d, size), Fails(d, ""))
WRAP(fsync, (int d), (d), (IsFolder(d) && Lacks(EINVAL)) || Fails(d, ""))

int flock(int descriptor, int operation) {
  return Lacks(ENOLCK) ? -1 : REAL(flock)(descriptor, operation);
}

ssize_t write(int descriptor, const void* from, size_t bytes) {
  return Fails(descriptor, "") ? -1 : REAL(write)(descriptor, from, bytes);
}

FILE* fopen(const char* path, const char* mode) {
  return mode[0] == 'w' && Fails(AT_FDCWD, path) ? NULL : REAL(fopen)(path, mode);
}

int fclose(FILE* file) {  // This is when a small file's bytes are written.
  const int fails = Fails(fileno(file), "");
  const int result = REAL(fclose)(file);
  if (fails) errno = faults_errno;
  return fails ? EOF : result;
}
