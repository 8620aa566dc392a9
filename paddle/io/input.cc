#include "paddle/io/input.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <sstream>

#include "paddle/base/error.h"

namespace sparsefluid {

static_assert(std::endian::native == std::endian::little, "numbers are stored as they lie");

Input Input::OfFile(const std::filesystem::path& path) {
  std::error_code problem;
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(path, problem));
  Require(!problem, "it cannot be read: ", problem.message());
  auto stream = std::make_unique<std::ifstream>(path, std::ios::binary);
  Require(stream->good(), "it cannot be read: ", std::strerror(errno));
  return {std::move(stream), bytes};
}

Input Input::OfBytes(const std::string& bytes) {
  return {std::make_unique<std::istringstream>(bytes), std::ssize(bytes)};
}

int64_t Input::Expect(uint64_t count, int64_t bytes_each, const char* items) const {
  Require(count <= static_cast<uint64_t>(remaining_ / bytes_each),
          "it is cut short or damaged: it claims ", count, " ", items, ", but only ", remaining_,
          " bytes are left");
  return static_cast<int64_t>(count);
}

void Input::Read(void* to, int64_t bytes) {
  Require(bytes <= remaining_, "it is cut short");
  Require(stream_->read(static_cast<char*>(to), bytes).good(), "reading it failed");
  remaining_ -= bytes;
}

std::string Input::ReadString(int64_t bytes) {
  std::string text(Expect(bytes, 1, "bytes"), '\0');
  Read(text.data(), bytes);
  return text;
}

std::string ChecksumOfFile(const std::filesystem::path& path) {
  Input input = Input::OfFile(path);
  std::vector<char> piece(256 << 10);
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  while (const int64_t bytes = std::min(input.remaining(), std::ssize(piece))) {
    input.Read(piece.data(), bytes);
    XXH3_64bits_update(&state, piece.data(), bytes);
  }
  std::ostringstream digits;
  digits << std::hex << std::setfill('0') << std::setw(16) << XXH3_64bits_digest(&state);
  return digits.str();
}

std::filesystem::path PathInside(const std::filesystem::path& folder, const std::string& name) {
  const std::filesystem::path relative(name);
  const bool is_plain = std::none_of(relative.begin(), relative.end(), [](const auto& part) {
    return part == ".." || part == "." || part.empty();
  });
  Require(!name.empty() && is_plain && relative.is_relative() && name.find('\0') == name.npos, "\"",
          name.c_str(), "\" cannot name a file inside ", folder.string());
  return folder / relative;
}

}  // namespace sparsefluid
