// The body of a request to the server, parsed. A number keeps its digits, so no id passes through a
// float. The grammar is that of Python's `json`, which adds NaN, Infinity and -Infinity to JSON.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "paddle/base/error.h"

namespace sparsefluid::serving {

// A fault of the client's. The numbers are HTTP's.
class Refusal : public Error {
 public:
  enum Status : uint16_t { kMalformed = 400, kTooLarge = 413, kBadContent = 422 };

  Refusal(Status status, const std::string& message) : Error(message), status_(status) {}
  Status status() const { return status_; }

 private:
  Status status_;
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Refuse(Refusal::Status status, const Parts&... why) {
  throw Refusal(status, Str(why...));
}

// One value, which lasts as long as its document. Iterating gives a list's items or an object's
// fields, in the order of the text and with any repeated names.
class JsonValue {
 public:
  // A kBrokenString escapes half of a surrogate pair, and so has no UTF-8.
  enum class Kind : uint8_t { kNull, kBool, kNumber, kString, kBrokenString, kList, kObject };

  struct Iterator {
    const JsonValue& operator*() const { return *at; }
    void operator++() { at += at->span_; }
    bool operator==(const Iterator&) const = default;

    const JsonValue* at;
  };

  Kind kind() const { return kind_; }
  bool is_container() const { return kind_ >= Kind::kList; }
  // The name of a field, and otherwise empty.
  std::string_view name() const { return {name_, name_size_}; }
  // A string's content, or any other scalar as it is written. Not for a container.
  std::string_view text() const { return {text_, size_}; }
  // The number of a container's items or fields.
  int64_t size() const { return size_; }

  Iterator begin() const { return {this + 1}; }
  Iterator end() const { return {this + span_}; }

 private:
  friend class JsonDocument;

  const char *name_ = nullptr, *text_ = nullptr;
  uint32_t name_size_ = 0, size_ = 0;
  uint32_t span_ = 1;  // Counts the value and all those within it, which follow it in memory.
  Kind kind_ = Kind::kNull;
};

// These two return the start of a text or a value, as a message shows it.
std::string Quoted(std::string_view text);
std::string ToString(const JsonValue& value);

// It never changes, so any number of threads may share one.
class JsonDocument {
 public:
  // The limits of docs/server.md. Names count as values.
  static constexpr int64_t kMostValues = 3'000'000, kMostContainers = 500'000, kMostDepth = 64;

  // Takes a list or an object in UTF-8, perhaps after a byte order mark. Throws a Refusal for any
  // other text, and for one beyond the limits.
  explicit JsonDocument(std::string_view text);
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;
  ~JsonDocument();

  const JsonValue& root() const;

 private:
  class Parser;

  std::unique_ptr<Parser> parser_;
};

}  // namespace sparsefluid::serving
