#include "paddle/io/input.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <iomanip>
#include <sstream>
#include <vector>

#include "paddle/base/error.h"

namespace sparsefluid {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are stored as they lie");

constexpr int64_t kBytesInCache = 256 << 10;  // So many are hashed right after they are read.

std::string DigitsOf(uint64_t hash) {
  std::ostringstream digits;
  digits << std::hex << std::setfill('0') << std::setw(16) << hash;
  return digits.str();
}

}  // namespace

struct Input::Source {
  XXH3_state_t hash{};
  std::shared_ptr<const File> file;
  std::string bytes;  // If there is no file.
};

Input::Input(std::shared_ptr<const File> file, const std::string& bytes)
    : source_(std::make_unique<Source>()), size_(file ? file->size() : std::ssize(bytes)) {
  source_->file = std::move(file);
  source_->bytes = bytes;
  XXH3_64bits_reset(&source_->hash);
}

Input::Input(Input&&) noexcept = default;
Input::~Input() = default;

Input Input::OfFile(std::shared_ptr<const File> file) { return {std::move(file), ""}; }
Input Input::OfBytes(const std::string& bytes) { return {nullptr, bytes}; }

int64_t Input::Expect(uint64_t count, int64_t bytes_each, const char* items) const {
  Require(count <= static_cast<uint64_t>(remaining() / bytes_each),
          "it is cut short or damaged: it claims ", count, " ", items, ", but only ", remaining(),
          " bytes are left");
  return static_cast<int64_t>(count);
}

void Input::Read(void* to, int64_t bytes) {
  Require(bytes <= remaining(), "it is cut short");
  for (int64_t done = 0; done < bytes; done += kBytesInCache) {
    char* piece = static_cast<char*>(to) + done;
    const int64_t count = std::min(bytes - done, kBytesInCache);
    if (source_->file) {
      source_->file->ReadAt(offset_, piece, count);
    } else {
      source_->bytes.copy(piece, count, offset_);
    }
    XXH3_64bits_update(&source_->hash, piece, count);
    offset_ += count;
  }
}

std::string Input::ReadString(int64_t bytes) {
  std::string text(Expect(bytes, 1, "bytes"), '\0');
  Read(text.data(), bytes);
  return text;
}

void Input::Skip(int64_t bytes) {
  std::vector<char> piece(std::min(bytes, kBytesInCache));
  for (; bytes > 0; bytes -= kBytesInCache) Read(piece.data(), std::min(bytes, kBytesInCache));
}

std::string Input::Finish() {
  Skip(remaining());
  return DigitsOf(XXH3_64bits_digest(&source_->hash));
}

std::string ChecksumOf(std::string_view bytes) {
  return DigitsOf(XXH3_64bits(bytes.data(), bytes.size()));
}

std::string ChecksumOfFile(const std::filesystem::path& path) {
  return Input::OfFile(File::Open(path)).Finish();
}

}  // namespace sparsefluid
