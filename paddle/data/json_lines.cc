#include "paddle/data/json_lines.h"

#include <nlohmann/json.hpp>
#include <unordered_map>

namespace sparsefluid::data {
namespace {

using Json = nlohmann::json;

constexpr size_t kDeepest = 64, kLongestName = 1024, kMostOtherNames = 10'001;

class Reader final : public Json::json_sax_t {
 public:
  explicit Reader(const std::vector<std::string>& names) : last_row_(names.size(), -1) {
    rows.columns.resize(names.size());
    for (size_t i = 0; i < names.size(); ++i) columns_.emplace(names[i], i);
  }

  void EndRow() {
    for (JsonColumn& column : rows.columns) {
      column.row_offsets.push_back(std::ssize(column.text_offsets) - 1);
    }
    ++row_;
  }

  bool null() override { return Add(""); }
  bool boolean(bool value) override { return Add(value ? "true" : "false"); }
  bool number_integer(int64_t value) override { return Add(std::to_string(value)); }
  bool number_unsigned(uint64_t value) override { return Add(std::to_string(value)); }
  bool number_float(double /*value*/, const std::string& digits) override { return Add(digits); }
  bool string(std::string& value) override { return Add(value); }
  bool binary(Json::binary_t& /*value*/) override { return false; }

  bool start_object(size_t /*size*/) override {
    prefixes_.push_back(path_.size());
    return IsShallow();
  }
  bool key(std::string& name) override {
    path_.resize(prefixes_.back());
    path_.append(prefixes_.size() > 1 ? "." : "").append(name);
    return path_.size() <= kLongestName || Refuse("has a field whose name is over 1,024 bytes");
  }
  bool end_object() override {
    path_.resize(prefixes_.back());
    prefixes_.pop_back();
    return true;
  }
  bool start_array(size_t /*size*/) override {
    ++arrays_;
    return prefixes_.empty() ? Add("") : IsShallow();
  }
  bool end_array() override {
    --arrays_;
    return true;
  }
  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return Refuse("is not JSON, at its byte " + std::to_string(position));
  }

  JsonRows rows;

 private:
  static constexpr size_t kOther = SIZE_MAX;

  bool Refuse(std::string why) {
    rows.error = std::move(why);
    return false;
  }
  bool IsShallow() {
    return prefixes_.size() + arrays_ <= kDeepest || Refuse("nests more than 64 deep");
  }

  bool Add(std::string_view value) {
    if (prefixes_.empty()) return Refuse("is not a JSON object; write one on each line");
    const auto found = columns_.find(path_);
    if (found == columns_.end() && rows.other_names.size() < kMostOtherNames) {
      columns_.emplace(rows.other_names.emplace_back(path_), kOther);
    }
    if (found == columns_.end() || found->second == kOther) return true;
    if (std::exchange(last_row_[found->second], row_) == row_ && arrays_ == 0) {
      return Refuse("has the field \"" + path_ + "\" twice");
    }
    JsonColumn& column = rows.columns[found->second];
    column.has_arrays |= arrays_ > 0;
    column.text.insert(column.text.end(), value.begin(), value.end());
    column.text_offsets.push_back(std::ssize(column.text));
    return true;
  }

  std::unordered_map<std::string, size_t> columns_;
  std::vector<int64_t> last_row_;
  std::string path_;
  std::vector<size_t> prefixes_;  // The length of the path to each object that is open.
  size_t arrays_ = 0;
  int64_t row_ = 0;
};

}  // namespace

JsonRows ParseJsonLines(std::string_view text, const std::vector<std::string>& names) {
  Reader reader(names);
  for (; !text.empty(); ++reader.rows.error_line) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    if (!Json::sax_parse(line, &reader)) break;
    reader.EndRow();
  }
  return std::move(reader.rows);
}

}  // namespace sparsefluid::data
