#include "paddle/io/output.h"

#include <cstring>
#include <memory>

#include "paddle/base/error.h"

namespace sparsefluid {
namespace {

void RequireSuccess(bool succeeded) {
  if (!succeeded) Fail(std::strerror(errno));
}

}  // namespace

void Output::ToFile(const std::filesystem::path& path, FunctionRef<void(Output&)> write) {
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "wbe"),
                                                       std::fclose);
  RequireSuccess(file != nullptr);
  Output output(file.get());
  write(output);
  RequireSuccess(std::fclose(file.release()) == 0);
}

void Output::Write(const void* from, int64_t bytes) {
  RequireSuccess(bytes == 0 || std::fwrite(from, bytes, 1, file_) == 1);
}

}  // namespace sparsefluid
