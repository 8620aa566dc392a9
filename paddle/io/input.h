// Bytes of a known length, read from first to last. Knowing the length lets a reader refuse an
// absurd size before it allocates anything.
#pragma once

#include <cstdint>
#include <filesystem>
#include <istream>
#include <memory>
#include <string>

namespace sparsefluid {

// Its errors do not name the file: the caller knows what the file is for.
class Input {
 public:
  static Input OfFile(const std::filesystem::path& path);
  static Input OfBytes(const std::string& bytes);

  int64_t remaining() const { return remaining_; }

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

 private:
  Input(std::unique_ptr<std::istream> stream, int64_t bytes)
      : stream_(std::move(stream)), remaining_(bytes) {}

  std::unique_ptr<std::istream> stream_;
  int64_t remaining_;
};

// XXH3's 64 bits of the whole file, as 16 hexadecimal digits.
std::string ChecksumOfFile(const std::filesystem::path& path);

// `folder / name`. Throws if the name, which may come from a file, leads anywhere else.
std::filesystem::path PathInside(const std::filesystem::path& folder, const std::string& name);

}  // namespace sparsefluid
