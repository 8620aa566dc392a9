// JSON objects whose members stay text until they are asked for. Python writes values that strict
// JSON lacks, such as `Infinity` and integers of any length, and a checkpoint's `extra` may hold
// them. As text, they pass through unchanged.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sparsefluid::checkpoint {

// Its errors say that "it is damaged", and leave it to the caller to name the file.
class JsonObject {
 public:
  using Members = std::vector<std::pair<std::string, std::string>>;

  JsonObject() = default;
  // `name` is for the error if `text` is no object.
  static JsonObject Parse(std::string_view text, std::string_view name);

  // In their order, each with the text of its value.
  const Members& members() const { return members_; }
  // These three search the members one by one. The last two throw if there is no such member.
  bool Has(std::string_view name) const;
  const std::string& Text(std::string_view name) const;
  // T is int64_t, double, std::string, JsonObject, or a vector of those.
  template <class T>
  T Get(std::string_view name) const {
    return Decode<T>(Text(name), name);
  }

  // The name must be new.
  JsonObject& AddText(std::string name, std::string text);
  template <class T>
  JsonObject& Add(const std::string& name, const T& value) {
    return AddText(name, Encode(value));
  }

  // With a `separator` of ",\n", each member has a line of its own.
  std::string Dump(const char* separator = ", ") const;

 private:
  template <class T>
  static T Decode(std::string_view text, std::string_view name);
  template <class T>
  static std::string Encode(const T& value);

  Members members_;
};

}  // namespace sparsefluid::checkpoint
