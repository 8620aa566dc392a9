// A file that is used where it lies, through a mapping. Each block has a checksum, so that only the
// blocks in use need be read. docs/formats.md has the layout.
#pragma once

#include <atomic>
#include <string>
#include <string_view>
#include <vector>

#include "paddle/io/file.h"
#include "paddle/io/output.h"

namespace sparsefluid::compact {

inline constexpr int64_t kBlockBytes = 16 << 10;

// Any number of threads may share one. The file must not be changed while it is mapped.
class SealedFile {
 public:
  // Errors begin with `title`, now and later.
  SealedFile(const File& file, std::string title);

  const std::string& title() const { return title_; }
  int64_t bytes() const { return mapping_.bytes; }
  std::string_view header() const;

  // The start of `count` items, which are not yet verified. Throws unless they are in the file.
  const std::byte* Section(int64_t offset, int64_t count, int64_t bytes_each) const;
  // Throws if those bytes of a section are damaged. It is quick after the first time.
  void Verify(const std::byte* first, int64_t bytes) const {
    const uint64_t begin = first - mapping_.data;
    for (uint64_t block = begin / kBlockBytes; block * kBlockBytes < begin + bytes; ++block) {
      if (!is_verified_[block].load(std::memory_order_relaxed)) [[unlikely]]
        VerifyBlock(static_cast<int64_t>(block));
    }
  }
  void VerifyAll() const;

 private:
  struct Mapping {
    explicit Mapping(const File& file, const std::string& title);
    ~Mapping();
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;

    int64_t bytes;
    std::byte* data;
  };

  void VerifyBlock(int64_t block) const;
  void CompareBlock(int64_t block) const;

  std::string title_;
  Mapping mapping_;
  int64_t body_bytes_ = 0, header_bytes_ = 0;
  mutable std::vector<std::atomic<bool>> is_verified_;
};

class SealingWriter {
 public:
  explicit SealingWriter(Output output) : output_(output) { output_.StopBuffering(); }

  // Pads to a cache line, and returns the offset of what comes next.
  int64_t BeginSection();
  void Write(const void* from, int64_t bytes);
  // Of all that has been written.
  std::string Digest() const;
  // Nothing may follow.
  void Seal(std::string_view header);

 private:
  void Flush();

  Output output_;
  int64_t bytes_ = 0;
  std::string pending_;  // Whole blocks, but for the last.
  std::vector<uint64_t> checksums_;
};

}  // namespace sparsefluid::compact
