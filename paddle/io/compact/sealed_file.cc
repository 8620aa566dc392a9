#include "paddle/io/compact/sealed_file.h"

#include <sys/mman.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "paddle/base/error.h"
#include "paddle/base/views.h"
#include "paddle/io/input.h"

namespace sparsefluid::compact {
namespace {

constexpr std::string_view kMagic = "SFLUIDCM";
constexpr int64_t kWord = sizeof(uint64_t);
constexpr int64_t kFooterBytes = 4 * kWord;  // Two sizes, a checksum and the magic.
constexpr int64_t kLineBytes = 64;
// A file system may then cache the file in huge pages, which speed up lookups.
constexpr int64_t kBytesInAWrite = 2 << 20;

uint64_t WordAt(const std::byte* at) {
  uint64_t word = 0;
  std::memcpy(&word, at, sizeof word);
  return word;
}

}  // namespace

SealedFile::Mapping::Mapping(const File& file, const std::string& title) : bytes(file.size()) {
  Require(bytes >= kFooterBytes, title, " is cut short");
  void* const mapped = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (mapped == MAP_FAILED) Fail(title, " cannot be mapped: ", std::strerror(errno));
  data = static_cast<std::byte*>(mapped);
  madvise(data, bytes, MADV_RANDOM);
}

SealedFile::Mapping::~Mapping() { munmap(data, bytes); }

SealedFile::SealedFile(const File& file, std::string title)
    : title_(std::move(title)), mapping_(file, title_) {
  const std::byte* const footer = mapping_.data + bytes() - kFooterBytes;
  Require(std::memcmp(footer + 3 * kWord, kMagic.data(), kWord) == 0, title_,
          " is cut short, or is no part of a compact model");
  const uint64_t body = WordAt(footer), header = WordAt(footer + kWord);
  Require(header <= body && body <= static_cast<uint64_t>(bytes()), title_, " is damaged");
  body_bytes_ = static_cast<int64_t>(body);
  header_bytes_ = static_cast<int64_t>(header);
  const int64_t blocks = CeilDiv(body_bytes_, kBlockBytes);
  Require(body_bytes_ + blocks * kWord + kFooterBytes == bytes(), title_, " is damaged");
  const int64_t page = body_bytes_ / kBlockBytes * kBlockBytes;
  madvise(mapping_.data + page, bytes() - page, MADV_WILLNEED);
  Require(
      XXH3_64bits(mapping_.data + body_bytes_, (blocks + 2) * kWord) == WordAt(footer + 2 * kWord),
      title_, " is damaged: its list of checksums has changed");
  is_verified_ = std::vector<std::atomic<bool>>(blocks);
}

std::string_view SealedFile::header() const {
  const std::byte* const first = mapping_.data + body_bytes_ - header_bytes_;
  Verify(first, header_bytes_);
  return {reinterpret_cast<const char*>(first), static_cast<size_t>(header_bytes_)};
}

const std::byte* SealedFile::Section(int64_t offset, int64_t count, int64_t bytes_each) const {
  Require(0 <= offset && offset <= body_bytes_ && offset % kLineBytes == 0 && count >= 0 &&
              count <= (body_bytes_ - offset) / bytes_each,
          title_, " is damaged: its header points outside it");
  return mapping_.data + offset;
}

void SealedFile::VerifyAll() const {
  constexpr int64_t kAhead = 2 << 20;
  if (std::ranges::all_of(is_verified_, [](const std::atomic<bool>& is) { return is.load(); }))
    return;
  for (int64_t at = 0; at < body_bytes_; at += kAhead) {
    madvise(mapping_.data + at, std::min(2 * kAhead, bytes() - at), MADV_WILLNEED);
    for (int64_t first = at; first < std::min(at + kAhead, body_bytes_); first += kBlockBytes) {
      if (!is_verified_[first / kBlockBytes]) CompareBlock(first / kBlockBytes);
    }
  }
}

void SealedFile::VerifyBlock(int64_t block) const {
  const int64_t begin = block * kBlockBytes;
  // One read from the disk, and not one for each page.
  madvise(mapping_.data + begin, std::min(kBlockBytes, bytes() - begin), MADV_WILLNEED);
  CompareBlock(block);
}

void SealedFile::CompareBlock(int64_t block) const {
  const int64_t begin = block * kBlockBytes, size = std::min(kBlockBytes, body_bytes_ - begin);
  Require(XXH3_64bits(mapping_.data + begin, size) ==
              WordAt(mapping_.data + body_bytes_ + block * kWord),
          title_, " is damaged: the block at byte ", begin, " has changed since it was saved");
  is_verified_[block].store(true, std::memory_order_relaxed);
}

int64_t SealingWriter::BeginSection() {
  constexpr char kZeros[kLineBytes] = {};
  Write(kZeros, RoundUp(bytes_, kLineBytes) - bytes_);
  return bytes_;
}

void SealingWriter::Write(const void* from, int64_t bytes) {
  bytes_ += bytes;
  for (std::string_view rest(static_cast<const char*>(from), bytes); !rest.empty();) {
    const std::string_view part = rest.substr(0, kBytesInAWrite - pending_.size());
    pending_ += part;
    rest.remove_prefix(part.size());
    if (pending_.size() == kBytesInAWrite) Flush();
  }
}

std::string SealingWriter::Digest() const {
  return ChecksumOf(pending_) +
         ChecksumOf({reinterpret_cast<const char*>(checksums_.data()), checksums_.size() * kWord});
}

void SealingWriter::Seal(std::string_view header) {
  BeginSection();
  Write(header.data(), std::ssize(header));
  Flush();
  checksums_.insert(checksums_.end(), {static_cast<uint64_t>(bytes_), header.size()});
  checksums_.push_back(XXH3_64bits(checksums_.data(), checksums_.size() * kWord));
  output_.Write(checksums_.data(), std::ssize(checksums_) * kWord);
  output_.Write(kMagic.data(), kWord);
}

void SealingWriter::Flush() {
  for (size_t at = 0; at < pending_.size(); at += kBlockBytes) {
    const std::string_view block = std::string_view(pending_).substr(at, kBlockBytes);
    checksums_.push_back(XXH3_64bits(block.data(), block.size()));
  }
  output_.Write(pending_.data(), std::ssize(pending_));
  pending_.clear();
}

}  // namespace sparsefluid::compact
