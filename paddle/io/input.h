// Bytes of a known length, read from first to last. Knowing the length lets a reader refuse an
// absurd size before it allocates anything.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "paddle/io/file.h"

namespace sparsefluid {

// Its errors do not name the file: the caller knows what the file is for.
class Input {
 public:
  static Input OfFile(std::shared_ptr<const File> file);
  static Input OfBytes(const std::string& bytes);
  Input(Input&&) noexcept;
  ~Input();

  int64_t remaining() const { return size_ - offset_; }

  // Returns `count` if that many items of `bytes_each` are left, and throws if not.
  int64_t Expect(uint64_t count, int64_t bytes_each, const char* items) const;

  void Read(void* to, int64_t bytes);
  std::string ReadString(int64_t bytes);
  template <class Number>
  Number Read() {
    Number number;
    Read(&number, sizeof number);
    return number;
  }

  void Skip(int64_t bytes);
  // Skips what is left, and returns the checksum of the very bytes that were read and skipped.
  std::string Finish();

 private:
  struct Source;

  Input(std::shared_ptr<const File> file, const std::string& bytes);

  std::unique_ptr<Source> source_;
  int64_t size_;
  int64_t offset_ = 0;
};

// A checksum is XXH3's 64 bits, as 16 hexadecimal digits.
std::string ChecksumOf(std::string_view bytes);
std::string ChecksumOfFile(const std::filesystem::path& path);

}  // namespace sparsefluid
