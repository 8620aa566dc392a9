// Preloaded into a process, this shows it a cgroup whose limit is CONTAINER_BYTES, and whose use is
// the process's own. It writes the cgroup's files to the folder CONTAINER_FILES.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static FILE* Open(const char* path, const char* mode) {
  return ((__typeof__(fopen)*)dlsym(RTLD_NEXT, "fopen64"))(path, mode);
}

static long ResidentBytes(void) {
  long resident = 0;
  FILE* statm = Open("/proc/self/statm", "r");
  if (fscanf(statm, "%*d %ld", &resident) != 1) abort();
  fclose(statm);
  return resident * getpagesize();
}

FILE* fopen64(const char* path, const char* mode) {
  char text[100], copy[4096];
  if (strcmp(path, "/proc/self/cgroup") == 0) {
    strcpy(text, "0::/");
  } else if (strcmp(path, "/proc/self/mountinfo") == 0) {
    strcpy(text, "1 0 0:1 / /small_container rw - cgroup2 cgroup2 rw");
  } else if (strcmp(path, "/small_container/memory.max") == 0) {
    sprintf(text, "%ld", atol(getenv("CONTAINER_BYTES")));
  } else if (strcmp(path, "/small_container/memory.current") == 0) {
    sprintf(text, "%ld", ResidentBytes());
  } else {
    return Open(path, mode);
  }
  snprintf(copy, sizeof copy, "%s/%s", getenv("CONTAINER_FILES"), strrchr(path, '/') + 1);
  FILE* written = Open(copy, "w");
  fprintf(written, "%s\n", text);
  fclose(written);
  return Open(copy, mode);
}
